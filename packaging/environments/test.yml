# What the tests, benchmarks and linters need, on top of build.yml and package.yml.
channels:
  - conda-forge
dependencies:
  - gtest 1.17.*
  - gmock 1.17.*
  - benchmark >=1.9,<2
  - pytest >=8
  - pytest-xdist >=3.5,<4
  - pytorch-cpu 2.10.*
  - pytorch 2.10.* cpu_generic*  # On NumPy's OpenBLAS, which saves downloading MKL.
  - jax 0.10.*
  - onnxruntime 1.24.* *cpu*
  - onnx 1.21.*
  - onnxscript >=0.5,<1  # For torch.onnx.export.
  - opt_einsum >=3.4,<4
  - transformers >=5,<6
  - tokenizers >=0.22,<1
  - huggingface_hub >=1,<2
  - safetensors >=0.5
  - matplotlib-base >=3.9,<4
  - mpi4py >=4,<5
  - pkg-config
  # Each release of a linter or formatter has new opinions, so these move only on purpose.
  - clangxx 22.*
  - compiler-rt 22.*  # For libFuzzer.
  - clang-format 22.*
  - clang-tools 22.*  # From 22 on, clang-tidy skips system headers, which is much faster.
  - ruff 0.16.*
  - mypy 1.20.*
  - pip
  # pip installs no dependencies, or Paddle would downgrade opt_einsum. These are what it would add.
  - httpx
  - networkx
  - pillow
  - protobuf
  - setuptools
  - typing_extensions
  - pip:
      - apache-tvm-ffi>=0.1,<0.2
      - expecttest>=0.3,<1  # For the samples of PyTorch's own tests.
      - paddlepaddle==3.3.1
      - tree-sitter>=0.25,<0.28  # These two read the headers for docs/reference.
      - tree-sitter-cpp>=0.23.4,<0.24
