# What building opdock and running its demo need. The other files are installed on top of this, so
# the libraries' ranges are ones that the engines accept too: adding those replaces none of them.
channels:
  - conda-forge
dependencies:
  - gcc 14.*
  - gxx 14.*
  - sysroot_linux-64 2.28.*
  - cmake >=3.28,<5
  - ninja >=1.11
  - ccache >=4.8
  - patchelf >=0.18
  - onednn >=3.13,<3.14 *threadpool*
  - libboost-devel 1.91.*  # Only headers are used, but this package has the CMake configuration.
  - glog 0.7.*
  - dlpack >=1.3,<2
  - libhwy 1.4.*
  - yaml-cpp 0.8.*
  - cli11 >=2.4,<3
  - miniz 3.1.*
  - python 3.12.*
  - numpy >=2,<3
  - nanobind >=2.4,<3
