# Sourced by the other scripts, from the repository's root.

# setup EXTRAS: makes .venv, installs the package there with those extras, and activates it.
# Does nothing more than that last step unless the C++ or the dependencies have changed.
setup() {
  [ -d .venv ] || "${PYTHON:-python3}" -m venv .venv
  source .venv/bin/activate
  local stamp=.venv/installed-$1 state
  state=$(find CMakeLists.txt pyproject.toml scripts/constraints.txt src csrc -type f -exec cksum {} + | sort)
  if [ "$state" != "$(cat "$stamp" 2>/dev/null)" ]; then
    echo "Installing adawidth_fast[$1] into .venv; the first time takes a few minutes." >&2
    python -m pip install --quiet --no-compile -c scripts/constraints.txt --editable ".[$1]"
    echo "$state" >"$stamp"
  fi
}
