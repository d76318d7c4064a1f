"""E2B's Python SDK on Hearth: pip install e2b; eval "$(hearth env)"; python e2b_python.py"""

from e2b import Sandbox

with Sandbox.create() as sandbox:
    sandbox.files.write("answer.py", "print(6 * 7)")
    print(sandbox.commands.run("python answer.py").stdout, end="")
