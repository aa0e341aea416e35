# What the optional plugins, the engines' adapters and the packages need, on top of build.yml.
channels:
  - conda-forge
dependencies:
  - openmpi 5.*
  # Only their headers are used. The engines share one Abseil and one protobuf, so few of their
  # versions go together, and with wider ranges the solver searches for minutes.
  - onnxruntime-cpp 1.24.* *cpu*
  - jaxlib 0.10.* *cpu*
  - scikit-build-core >=0.11,<2
