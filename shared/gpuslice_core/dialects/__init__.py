"""Other tools' ways to ask for a card. Each module translates one into our request."""

from gpuslice_core.dialects import aliyun, hami, kai, nvidia, tencent
from gpuslice_core.dialects.dialect import Dialect

# A pod is read in the first one that it speaks. HAMi's includes plain nvidia.com/gpu.
DIALECTS: dict[str, Dialect] = {
    module.DIALECT.name: module.DIALECT for module in (aliyun, tencent, kai, hami, nvidia)
}
ON_BY_DEFAULT = ("aliyun", "tencent")
TRANSLATED_BY_DEFAULT = {key for name in ON_BY_DEFAULT for key in DIALECTS[name].resources}
