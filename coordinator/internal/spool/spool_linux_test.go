package spool_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

func needHoles(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	defer file.Close()
	err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 1)
	if err != nil {
		t.Skipf("this file system cannot make holes: %v", err)
	}
}

func TestFinishCapsALogAndKeepsItsOffsets(t *testing.T) {
	needHoles(t)
	const dropped = 4 << 20
	x := newBox(t)
	x.add(a)
	x.start(a, strings.Repeat("x", dropped)+"the end")
	x.Finish(finished(a), 7)
	equal(t, strings.Count(string(x.read(stdout)), "x"), 0)
	want := &protocol.LogChunk{Data: []byte("the end"), Offset: dropped, Size: dropped + 7, Finished: true}
	equal(t, x.log(a, 0, 7), want)
}
