# `./dev docs` builds this. hooks.py adds the pages, each at its path in the checkout.
site_name: opdock
docs_dir: static
strict: true
hooks: [hooks.py]
plugins:
  - search:
      # So that a name is found in the middle of code.
      separator: '[\s\-,.:;!=*&\[\](){}<>"`/]+'
  - offline

theme:
  name: material
  font: false  # The default fonts come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [opdock.css]
extra:
  generator: false
  polyfills: [instead-of-iframe-worker.js]  # See hooks.py.

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Guide:
      - docs/guide/install.md
      - docs/guide/write-an-op.md
      - docs/guide/make-it-fast.md
      - docs/guide/gpu.md
      - docs/guide/check-and-debug.md
      - docs/guide/python.md
      - docs/guide/pytorch.md
      - docs/guide/jax.md
      - docs/guide/onnx-runtime.md
      - docs/guide/paddle.md
      - docs/guide/speed-up-a-model.md
      - docs/guide/ship.md
      - docs/guide/deploy.md
      - docs/guide/host.md
      - docs/guide/ranks.md
  - Reference:
      - docs/reference/plugins.md
      - docs/reference/rules.md
      - docs/reference/checks.md
      - docs/reference/yaml.md
      - docs/reference/arrays.md
      - docs/reference/formats.md
      - docs/reference/mappings.md
      - docs/reference/distributed.md
      - docs/reference/standard-ops.md
      - docs/reference/command-line.md
      - docs/reference/configuration.md
      - docs/reference/compatibility.md
      - docs/reference/glossary.md
      - docs/reference/performance.md
  - API:
      - docs/reference/plugin-api.md
      - docs/reference/host-api.md
      - docs/reference/c-api.md
      - docs/reference/python-api.md
      - docs/reference/ops.md
  - Internals:
      - docs/internals/architecture.md
      - docs/internals/contributing.md
      - docs/internals/compatibility.md
      - docs/internals/gpu-testing.md
  - Samples:
      - samples/gpt2/README.md
      - samples/int4/README.md
      - samples/mamba/README.md
      - samples/server/README.md
  - Changelog: CHANGELOG.md
