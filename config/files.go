package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/viper"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const largestFile = 1 << 20

// Home returns DIBS_HOME as an absolute path, or "" if it is not set.
func Home() (string, error) {
	home := os.Getenv("DIBS_HOME")
	if home == "" {
		return "", nil
	}
	home, err := filepath.Abs(home)
	if err != nil {
		return "", fmt.Errorf("cannot resolve DIBS_HOME: %w", err)
	}
	return home, nil
}

// SystemFolder is where the config for all users is, or "" on Windows, where any user could make such a folder.
func SystemFolder() string {
	if runtime.GOOS == "windows" {
		return ""
	}
	return "/etc/dibs"
}

// findFiles lists the config files, the one that overrides last.
func findFiles(home string) ([]string, error) {
	if path := os.Getenv("DIBS_CONFIG"); path != "" {
		path, err := filepath.Abs(path)
		return []string{path}, err
	}
	dirs := []string{home}
	if home == "" {
		dirs = []string{SystemFolder()}
		if user, err := os.UserConfigDir(); err == nil {
			dirs = append(dirs, filepath.Join(user, "dibs"))
		}
	}
	var files []string
	for _, dir := range dirs {
		// A folder that cannot be entered is somebody else's, as after sudo -u.
		if _, err := os.Stat(dir + string(filepath.Separator) + "."); err != nil || dir == "" {
			continue
		}
		// A name in other capitals would otherwise be ignored without a word.
		names := []string{"config.yaml", "config.yml", "config.toml"}
		if entries, err := os.ReadDir(dir); err == nil {
			spelled := []string{}
			for _, entry := range entries {
				if slices.Contains(names, strings.ToLower(entry.Name())) {
					spelled = append(spelled, entry.Name())
				}
			}
			names = spelled
		}
		var found []string
		for _, name := range names {
			if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
				found = append(found, filepath.Join(dir, name))
			}
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("cannot choose between %s: keep one of them", strings.Join(found, " and "))
		}
		files = append(files, found...)
	}
	return files, nil
}

// readFile returns the settings, and what is wrong with the file's spaces, which may be why one of the settings is refused.
func readFile(path string) (v *viper.Viper, spaces, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the config: %w", err)
	}
	if !info.Mode().IsRegular() || info.Size() > largestFile {
		return nil, nil, fmt.Errorf("cannot read the config: %s is not a regular file of at most 1 MiB", path)
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, nil, fmt.Errorf("cannot read the config: %w; every command reads it, so have its owner run: chmod a+r %s", err, path)
	} else if err != nil {
		return nil, nil, fmt.Errorf("cannot read the config: %w", err)
	}
	defer file.Close()

	decode := decodeYAML
	if strings.EqualFold(filepath.Ext(path), ".toml") {
		decode = decodeTOML
	}
	text, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	keys, err := decode(bytes.NewReader(text))
	if err == nil {
		err = checkSpellings(keys, "", map[string]bool{})
	}
	spaces = checkSpaces(oddSpace, string(text))
	if err != nil || checkSpaces(spoiledComment, string(text)) != nil {
		return nil, nil, fmt.Errorf("cannot read %s: %w", path, cmp.Or(checkSpaces(spoiledComment, string(text)), spaces, err))
	}
	v = viper.New()
	return v, spaces, v.MergeConfigMap(keys)
}
