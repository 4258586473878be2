# Fails a pull request that changes a released task, and says what changed.
name: Task review
on: pull_request
permissions:
  contents: read
jobs:
  review:
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install qenvs-gen
        env:
          # Set this repository variable to a git+https URL, or to the URL of a wheel.
          SOURCE: ${{ vars.QENVS_GEN_SOURCE }}
        run: pip install "qenvs-gen[test] @ ${SOURCE:?Set the variable QENVS_GEN_SOURCE}"
      - name: Compare with the released tasks
        run: |
          qenvs-gen diff --against "$BASE" --format markdown >> "$GITHUB_STEP_SUMMARY" || true
          qenvs-gen diff --against "$BASE" --format github
      - run: qenvs-gen build --check
      - run: qenvs-gen test --property lock --property checks
