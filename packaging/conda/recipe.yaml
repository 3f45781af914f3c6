# Builds the checkout that holds it: rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: dunlin-mpi
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    env:
      PROFILE: ${{ env.get("XTASK_PROFILE", default="release") }}
    content: cargo xtask install --prefix "$PREFIX" --profile "$PROFILE"
  dynamic_linking:
    # An installation finds its own libraries wherever it lies.
    binary_relocation: false

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - rust >=1.95
  run_constraints:
    # These builds hold no library. They let packages that were built for either MPI run on another.
    - mpich * external_*
    - openmpi * external_*

tests:
  - script:
      - dunlin selftest -n 2

about:
  summary: "MPI 5.0 and OpenSHMEM 1.6: the libraries, the launcher and the compiler wrappers"
  license: MIT OR Apache-2.0
  license_file:
    - LICENSE-APACHE
    - LICENSE-MIT
