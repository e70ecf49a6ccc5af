//go:build unix

package hook

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestRefuses(t *testing.T) {
	for _, command := range []string{
		"python -m torch.distributed.launch x.py",
		"python3.12 -u -W ignore train.py",
		"python -m cProfile -o out train.py",
		`"$PYTHON" train.py`,
		"${PY:-python} train.py",
		"python -c 'import torch'",
		"python -c 'try: import os, cupy as cp'",
		"python -c 'from lmkit import (text,\nmodel)'",
		"python -c 'import torch; print(torch.__version__, torch.ones(1).cuda())'",
		"echo 'import jax' | python",
		"python < train.py",
		"cat > new.py <<'E'\nimport torch\nE\npython new.py",
		"cd scripts && python ../train.py",
		"(cd scripts); python train.py",
		"go() { python \"$1\"; }; go train.py",
		"for f in plot_loss.py train.py; do python $f; done",
		"x=$(python train.py)",
		"sudo -u ana env A=1 timeout -k 5 1h conda run -n ml python train.py",
		"uv run --with rich -m lmkit.model",
		"bash -euo pipefail -c 'python train.py'",
		"bash <<E\npython train.py\nE",
		"pytest",
		"make all",
		"CUDA_VISIBLE_DEVICES=$n ./unknown",
		"export CUDA_VISIBLE_DEVICES=; CUDA_VISIBLE_DEVICES=1 python train.py",
		"DIBS_HOLD= python train.py",
		"DIBS_HOLD=x true; python train.py",
		"export DIBS_HOLD=x; unset DIBS_HOLD; python train.py",
		"dibs run -- true && python train.py",
		"dibs reserve --for 1h; python train.py",
		"python train.py --version 2",
	} {
		if inProject(t, command).use == nil {
			t.Errorf("%q passed", command)
		}
	}
}

func TestPasses(t *testing.T) {
	for _, command := range []string{
		"", "torchrun 'x", "python missing.py", "python", "python -m", "env", "bash -c", "tmux new", "uv run", "make",
		"nohup dibs run -- torchrun x.py &",
		"CUDA_VISIBLE_DEVICES=0 dibs run -- torchrun x.py",
		"DIBS_HOLD=${DIBS_HOLD:?} torchrun x.py",
		`eval "$(dibs reserve --for 1h --env)" && torchrun x.py`,
		"source <(dibs reserve --for 1h --env); torchrun x.py",
		"dibs reserve --for 1h --env > held; . ./held; torchrun x.py",
		"CUDA_VISIBLE_DEVICES= python train.py",
		"env CUDA_VISIBLE_DEVICES=-1 bash scripts/train.sh",
		"CUDA_VISIBLE_DEVICES=0 nvidia-smi",
		"vllm serve --help", "deepspeed --version", "command -v torchrun", "bash -n scripts/train.sh", "make -n train",
		"ssh borg torchrun x.py", "git commit -m 'torchrun x.py'", "python -m pip install vllm",
		"python -c '\"\"\"\nimport torch\n\"\"\"\n# import jax\nimport torchless'",
		"python -c 'import torch; print(torch.__version__, torch.cuda.is_available())'",
		"python -c 'from transformers import AutoTokenizer'",
		"pytest tests/test_text.py", "pytest --ignore tests/test_model.py",
		"go() { torchrun x.py; }",
	} {
		if l := inProject(t, command); l.use != nil {
			t.Errorf("%q was refused: %s %s", command, l.use.what, l.use.why)
		}
	}
}

func TestCorrections(t *testing.T) {
	for _, c := range []struct{ command, submit, run string }{
		{"cd scripts && A=1 CUDA_VISIBLE_DEVICES=0 torchrun 'a b'", "cd scripts && A=1 S torchrun 'a b'", "cd scripts && A=1 R torchrun 'a b'"},
		{"export CUDA_VISIBLE_DEVICES=0 && torchrun x", "S torchrun x", "R torchrun x"},
		{"env CUDA_VISIBLE_DEVICES=0 torchrun x &", "S env torchrun x", "R env torchrun x &"},
		{"nohup torchrun x >log 2>&1 &", "S bash -c 'nohup torchrun x >log 2>&1'", "nohup R torchrun x >log 2>&1 &"},
		{"torchrun x | tail; torchrun y", "S bash -c 'torchrun x | tail; torchrun y'", "R torchrun x | tail; R torchrun y"},
		{`bash -c "CUDA_VISIBLE_DEVICES=1 torchrun x"`, "S bash -c 'torchrun x'", "R bash -c 'torchrun x'"},
		{"tmux new -d -s t 'torchrun x'", "S bash -c 'torchrun x'", "R bash -c 'torchrun x'"},
		{"eval torchrun x", "S bash -c 'eval torchrun x'", "R bash -c 'eval torchrun x'"},
	} {
		l := inProject(t, c.command)
		if submit, run := l.submitForm("S "), l.runForm("R "); submit != c.submit || run != c.run {
			t.Errorf("%q became\n%s\n%s", c.command, submit, run)
		}
	}
}

func TestRefusalSays(t *testing.T) {
	for command, want := range map[string]string{
		"torchrun --nproc_per_node=4 x":                                "--gpus 4 --",
		"torchrun --nproc-per-node gpu x":                              "--gpus all --",
		"CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc-per-node gpu x":     "--gpus 2 --",
		"deepspeed --num_gpus 8 x":                                     "--gpus 8 --",
		"vllm serve m --tensor-parallel-size 2 -pp 3":                  "--gpus 6 --",
		"mpirun -np 3 python train.py":                                 "--gpus 3 --",
		"sudo torchrun x":                                              "make sudo pass on",
		"echo 'CUDA_VISIBLE_DEVICES=1 torchrun x' > a.sh; bash a.sh":   "stop a.sh from setting",
		"for g in 0 1; do CUDA_VISIBLE_DEVICES=$g torchrun x & done":   "submit each by itself",
		"torchrun " + strings.Repeat("argument ", 1000) + "> long.log": "-- bash job.sh",
	} {
		if got := inProject(t, command).refusal("dibs", "id"); !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestPatterns(t *testing.T) {
	patterns := []string{"blender", "just train*", "ffmpeg * -hwaccel cuda", "bin/sim-?"}
	for command, refused := range map[string]bool{
		"nice /opt/blender -b": true, "just train-big now": true, "ffmpeg -y -i a -hwaccel cuda b": true, "bin/sim-2": true,
		"blenderize": false, "echo blender": false, "just lint": false, "bin/sim-22": false, "dibs run -- blender": false,
	} {
		if got := examine(command, ".", nil, patterns).use != nil; got != refused {
			t.Errorf("%q: refused is %v", command, got)
		}
	}
}

func TestEndsOnWhatHasNoEnd(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mkfifo(filepath.Join(dir, "fifo.py"), 0o600))
	for name, text := range map[string]string{"self.sh": strings.Repeat("sh self.sh\n", 50), "a.py": "import b", "b.py": "import a", "huge.py": ""} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	must(t, os.Truncate(filepath.Join(dir, "huge.py"), 1<<33))
	for _, command := range []string{
		"python fifo.py", "sh fifo.py", "python < fifo.py", "python /dev/zero", "python huge.py", "python a.py", "sh self.sh",
		"f() { f; f; f; f; f; f; f; f; }; f",
		"a=x;" + strings.Repeat("a=$a$a;", 100),
		"echo {1..999999999}",
		strings.Repeat("( ", 20000),
		strings.Repeat("x", longestLine) + "; torchrun x",
	} {
		if examine(command, dir, nil, nil).use != nil {
			t.Errorf("%.40q was refused", command)
		}
	}
}
