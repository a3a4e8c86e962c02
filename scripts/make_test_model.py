"""Imports the tests' small model into an Ollama model folder. Run by scripts/install-test-programs."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from tests.programs import running_ollama

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Ollama credits a model with the tools capability when its template mentions .Tools.
MODELFILE = '''FROM ./weights
TEMPLATE """{{ if or .System .Tools }}<|im_start|>system
{{ .System }}{{ range .Tools }}
{{ . }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER temperature 0
# Ollama's threads spin while they wait for each other, which is ruinous beside other tests.
PARAMETER num_thread 1
'''


def make(models: Path) -> None:
    with TemporaryDirectory() as scratch, running_ollama(models, Path(scratch)) as ollama:
        wanted = ["*.json", "*.txt", "*.safetensors"]
        snapshot_download(SOURCE, local_dir=Path(scratch, "weights"), allow_patterns=wanted)
        Path(scratch, "Modelfile").write_text(MODELFILE)
        command = [ollama.program, "create", ollama.model, "--quantize", "q8_0"]
        made = subprocess.run(command, cwd=scratch, env=ollama.environ, capture_output=True, text=True)
    if made.returncode:
        sys.exit(f"Ollama could not import {SOURCE}: {made.stderr[-500:]}")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
