# Switch on with `pre-commit install`. It runs the qenvs-gen of the active environment.
repos:
  - repo: local
    hooks:
      - id: qenvs-gen
        name: specs are built, and locked tasks are unchanged
        entry: qenvs-gen build --check
        language: system
        files: \.(ya?ml|json|py)$
        pass_filenames: false
