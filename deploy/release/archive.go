package main

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

// member is a file of an archive. It has nothing of the machine that built it: no owner, umask or time.
type member struct {
	name    string
	mode    fs.FileMode
	date    time.Time
	content []byte
}

// archive writes the stage as one folder.
func (r *release) archive(path, folder string, write func(io.Writer, []member) error) error {
	var members []member
	stage := os.DirFS(r.stage)
	err := fs.WalkDir(stage, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		m := member{name: folder + "/" + name, mode: 0o644, date: r.date.UTC()}
		if strings.TrimSuffix(name, ".exe") == "dibs" {
			m.mode = 0o755
		}
		m.content, err = fs.ReadFile(stage, name)
		members = append(members, m)
		return err
	})
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file, members), file.Close())
}

func writeTar(w io.Writer, members []member) error {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	for _, m := range members {
		if err := archive.WriteHeader(&tar.Header{Name: m.name, Mode: int64(m.mode), Size: int64(len(m.content)), ModTime: m.date}); err != nil {
			return err
		}
		if _, err := archive.Write(m.content); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}

func writeZip(w io.Writer, members []member) error {
	archive := zip.NewWriter(w)
	for _, m := range members {
		header := &zip.FileHeader{Name: m.name, Method: zip.Deflate, Modified: m.date}
		header.SetMode(m.mode)
		file, err := archive.CreateHeader(header)
		if err == nil {
			_, err = file.Write(m.content)
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}
