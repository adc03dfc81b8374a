# Copy to .github/workflows/solvers.yml. It expects two files in your repository:
#   requirements.txt   which installs dualsvm, from a clone's path or its git URL
#   baseline.json      from: dualsvm record suite.toml --backends osqp,clarabel,scs -o baseline.json
name: solvers

on:
  pull_request:
  schedule:
    - cron: "0 6 * * 1" # Weekly, since a solver can change when your code does not.

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - run: >
          dualsvm check baseline.json --jobs -1
          --markdown report.md --junit report.xml --html report.html
      # --markdown replaces its file, and a step's summary is added to.
      - if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        run: cat report.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: dualsvm-report
          path: |
            report.xml
            report.html
