# What builds the manual's site. It has an environment of its own, since MkDocs holds back packages
# that the tests use.
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - mkdocs-material >=9.6,<10
