# A tag like v0.1.0 publishes the image, for x86-64 and Arm, and the chart.
#
# The repository's variable REGISTRY says where, as HOST/OWNER in lower case. GitHub's own registry
# needs no more. For another, set the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  publish:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: azure/setup-helm@v5

      - name: Check the tag and the registry
        run: |
          : "${REGISTRY:?Set the repository variable REGISTRY to HOST/OWNER.}"
          version=$(helm show chart charts/gpuslice | sed -n 's/^appVersion: //p')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, but the chart is of $version." >&2
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "REGISTRY_HOST=${REGISTRY%%/*}" >> "$GITHUB_ENV"

      - uses: docker/setup-buildx-action@v4
      - uses: docker/login-action@v4 # Helm reads Docker's credentials too.
        with:
          registry: ${{ env.REGISTRY_HOST }}
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}

      - name: Publish the image
        uses: docker/build-push-action@v7
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          tags: ${{ env.REGISTRY }}/gpuslice:${{ env.VERSION }}
          push: true

      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|registry.example.com/gpuslice|$REGISTRY/gpuslice|" charts/gpuslice/values.yaml
          helm package charts/gpuslice
          helm push "gpuslice-$VERSION.tgz" "oci://$REGISTRY/charts"
