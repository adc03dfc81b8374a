site_name: dualsvm
site_description: Support vector machines with a proof of optimality

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Fitting:
      - Estimators: estimators.md
      - Differences from scikit-learn: differences.md
      - Text and wide data: linear.md
      - Kernels: kernels.md
      - Probabilities: probabilities.md
      - Side constraints: constraints.md
      - Choosing C and γ: search.md
      - Leave-one-out: leave-one-out.md
      - Plots: plots.md
      - Backends: backends.md
      - Dask: dask.md
      - Performance: performance.md
  - Command line:
      - Commands: command-line.md
      - Data files: data.md
      - Fit, evaluate and predict: models.md
  - Serving:
      - Model files: model-files.md
      - Exports: exports.md
  - Checking:
      - The certificate: certificate.md
      - Agreement: agreement.md
      - Testing a solver: bench.md
      - Regression gate: regression-gate.md
      - Audit: audit.md
  - Inside:
      - Derivation: derivation.md
      - The steps of a fit: steps.md
      - Architecture: architecture.md
  - API reference: reference.md
  - Changelog: changelog.md

validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - toc:
      permalink: true

extra_css:
  - https://cdnjs.cloudflare.com/ajax/libs/KaTeX/0.16.9/katex.min.css
extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/KaTeX/0.16.9/katex.min.js
  - assets/formulas.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              {warn_unknown_params: false, warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            extensions: [.ci/signatures.py]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
