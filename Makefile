# uv creates .venv with the Python version in .python-version. If uv is not on PATH, it is installed into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
RUN = $(UV) run

.PHONY: demo docs lint test test-docs test-installed

demo: | $(UV)
	$(RUN) --no-dev octseg train --method tcus --backbone denseunet

test: | $(UV)
	$(RUN) pytest -n 2 --dist loadgroup

test-docs: | $(UV)
	$(RUN) pytest -n 2 -m docs tests/docs

test-installed: | $(UV)
	$(RUN) pytest -m installed tests/installed

docs: | $(UV)
	$(RUN) python -m docs.generate

lint: | $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

# The cd keeps pyenv from reading .python-version, which may name a version that is not installed yet.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv
