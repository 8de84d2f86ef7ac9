{{ include "gpuslice.service" (dict "root" . "name" "allocator" "args" (list "allocator") "redis" true "tokenless" true) }}
