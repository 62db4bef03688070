# Save as .github/workflows/tokstress.yml. Subjects and limits come from [tool.tokstress] in pyproject.toml.
name: tokstress

on: pull_request

permissions:
  contents: read

concurrency:
  group: tokstress-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      # This checks out the pull request merged into its base, so the first parent is the baseline.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - name: Install the project and tokstress
        # Put the path of your clone of tokstress here, or its git address.
        run: pip install -e . path/to/tokstress
      - name: Gate
        run: >-
          tokstress gate --baseline-rev HEAD^1 --budget 600
          --json out/tokstress.json --junit out/tokstress.xml
          --html out/tokstress.html --markdown out/tokstress.md
      - name: Job summary
        if: ${{ !cancelled() && hashFiles('out/tokstress.md') != '' }}
        run: cat out/tokstress.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: tokstress
          path: out/
