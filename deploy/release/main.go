// Command release builds the archives, packages and checksums of one version. Run it from the top of a clone:
//
//	go run ./deploy/release
package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// nfpm is kept out of go.mod, where it would double what every user downloads.
const nfpm = "github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0"

var semantic = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$`)

// release is one run of the command.
type release struct {
	version string
	// date is the commit's, so that a commit always gives the same bytes.
	date time.Time
	// stage has what goes into an archive, under the same names.
	out, stage string
	made       []string
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("release: ")
	var r release
	flag.StringVar(&r.out, "out", "dist", "the folder to write to")
	flag.StringVar(&r.version, "version", "", "such as 1.2.0 (default: the commit's tag, or its date and hash)")
	targets := flag.String("targets", "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64", "the systems to build for")
	flag.Parse()
	if err := r.build(strings.Split(*targets, ",")); err != nil {
		log.Fatal(err)
	}
}

func (r *release) build(targets []string) (err error) {
	if _, err := os.Stat("deploy/release"); err != nil {
		return errors.New("run this from the top of a clone")
	}
	if err := r.identify(); err != nil {
		return err
	}
	if r.out, err = filepath.Abs(r.out); err != nil {
		return err
	}
	work, err := os.MkdirTemp("", "dibs-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	r.stage = filepath.Join(work, "stage")
	native := filepath.Join(work, "native.exe")
	if err := errors.Join(os.MkdirAll(r.out, 0o755), r.compile(native, nil)); err != nil {
		return err
	}
	if err := r.document(native); err != nil {
		return err
	}
	for _, target := range targets {
		if err := r.pack(target); err != nil {
			return fmt.Errorf("cannot build for %s: %w", target, err)
		}
	}
	return r.sum()
}

// run passes on only stderr, and returns stdout.
func run(dir string, env []string, argv ...string) ([]byte, error) {
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir, command.Env, command.Stderr = dir, append(append(os.Environ(), "CGO_ENABLED=0"), env...), os.Stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s failed: %w", strings.Join(argv, " "), err)
	}
	return output, nil
}

func (r *release) linkerFlags() string { return "-ldflags=-s -w -X main.version=v" + r.version }

func (r *release) compile(program string, env []string) error {
	_, err := run("", env, "go", "build", "-trimpath", r.linkerFlags(), "-o", program, "./cmd/dibs")
	return err
}

// identify takes the date from the commit and, unless one was given, the version too.
func (r *release) identify() error {
	git := func(args ...string) string {
		output, _ := exec.Command("git", args...).Output() // a source archive has no commit
		return strings.TrimSpace(string(output))
	}
	var untagged string
	r.date = time.Now()
	if seconds, err := strconv.ParseInt(git("log", "-1", "--format=%ct"), 10, 64); err == nil {
		r.date = time.Unix(seconds, 0)
		untagged = "0.0.0-" + r.date.UTC().Format("20060102150405") + ".g" + git("rev-parse", "--short=12", "HEAD")
	}
	if r.version = strings.TrimPrefix(cmp.Or(r.version, git("describe", "--tags", "--exact-match"), untagged), "v"); !semantic.MatchString(r.version) {
		return fmt.Errorf("%q is no version; give one such as: -version 1.2.0", r.version)
	}
	return nil
}

func (r *release) epoch() string { return fmt.Sprint("SOURCE_DATE_EPOCH=", r.date.Unix()) }

// document stages all that is the same for every system.
func (r *release) document(dibs string) (err error) {
	put := func(name string, content []byte, failure error) {
		path := filepath.Join(r.stage, name)
		err = errors.Join(err, failure, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644))
	}
	for shell, name := range map[string]string{"bash": "dibs.bash", "zsh": "_dibs", "fish": "dibs.fish", "powershell": "dibs.ps1"} {
		script, failure := run("", nil, dibs, "completion", shell)
		put("completions/"+name, script, failure)
	}
	for _, pattern := range []string{"README.md", "docs/*", "deploy/*.yaml", "deploy/*.service", "deploy/*.plist", "deploy/*.xml", "deploy/lab/*"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			content, failure := os.ReadFile(name)
			put(name, content, failure)
		}
	}
	pages := filepath.Join(r.stage, "man")
	if err = errors.Join(err, os.Mkdir(pages, 0o755)); err == nil {
		_, err = run("", []string{r.epoch()}, "go", "run", "-trimpath", "-tags", "man", r.linkerFlags(), "./cmd/dibs", pages)
	}
	return err
}

func (r *release) pack(target string) error {
	system, arch, _ := strings.Cut(target, "/")
	program, suffix, write := "dibs", ".tar.gz", writeTar
	if system == "windows" {
		program, suffix, write = "dibs.exe", ".zip", writeZip
	}
	program = filepath.Join(r.stage, program)
	defer func() { _ = os.Remove(program) }()
	if err := r.compile(program, []string{"GOOS=" + system, "GOARCH=" + arch}); err != nil {
		return err
	}
	name := fmt.Sprintf("dibs_%s_%s_%s", r.version, system, arch)
	if err := r.archive(r.add(name+suffix), name, write); err != nil || system != "linux" {
		return err
	}
	source, err := filepath.Abs("deploy/package")
	for _, format := range []string{"deb", "rpm"} {
		if err == nil {
			// nfpm expands no variable in a script's path, so it runs in their folder.
			env := []string{r.epoch(), "VERSION=" + r.version, "ARCH=" + arch, "STAGE=" + r.stage}
			_, err = run(source, env, "go", "run", nfpm, "package", "--packager", format, "--target", r.add(name+"."+format))
		}
	}
	return err
}

// add returns the path of a file that the checksums are to cover.
func (r *release) add(name string) string {
	r.made = append(r.made, name)
	return filepath.Join(r.out, name)
}

// sum writes the lines that sha256sum -c reads, and prints the name of each file.
func (r *release) sum() error {
	var lines strings.Builder
	for _, name := range r.made {
		content, err := os.ReadFile(filepath.Join(r.out, name))
		if err != nil {
			return err
		}
		fmt.Fprintf(&lines, "%x  %s\n", sha256.Sum256(content), name)
		fmt.Println(filepath.Join(r.out, name))
	}
	return os.WriteFile(filepath.Join(r.out, "SHA256SUMS"), []byte(lines.String()), 0o644)
}
