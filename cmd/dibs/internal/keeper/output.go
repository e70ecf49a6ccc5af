package keeper

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

// A job writes to its logs and never to the user's file, so a full or hung disk there does not touch it. Its keeper, as that user, copies what is new.

// logCopy is that work.
type logCopy struct {
	to      *os.File
	logs    [2]*os.File
	offsets [2]int64
	// failed says that the user has been told of a write that did not succeed.
	failed     bool
	stop, done chan struct{}
}

func copyLogs(path string, appending bool) (*logCopy, error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if appending {
		flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	}
	c := &logCopy{stop: make(chan struct{}), done: make(chan struct{})}
	var errs [4]error
	errs[0] = os.MkdirAll(filepath.Dir(path), 0o777)
	c.logs[0], errs[1] = forReading(os.Stdout)
	c.logs[1], errs[2] = forReading(os.Stderr)
	c.to, errs[3] = os.OpenFile(path, flags, 0o666)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, fmt.Errorf("cannot write its --output: %w", err)
	}
	go c.follow()
	return c, nil
}

func (c *logCopy) follow() {
	const quickest, slowest = 20 * time.Millisecond, time.Second / 2
	defer close(c.done)
	for pause := quickest; ; pause = min(2*pause, slowest) {
		select {
		case <-time.After(pause):
		case <-c.stop:
			c.copy()
			c.complain(c.to.Close())
			return
		}
		if copied := c.copy(); copied {
			pause = quickest
		}
	}
}

func (c *logCopy) copy() (copied bool) {
	for i, log := range c.logs {
		info, err := log.Stat()
		if err != nil {
			continue
		}
		if info.Size() < c.offsets[i] {
			c.offsets[i] = 0 // the job has truncated it
		}
		size, err := io.Copy(c.to, io.NewSectionReader(log, c.offsets[i], info.Size()-c.offsets[i]))
		c.offsets[i], copied = c.offsets[i]+size, copied || size > 0
		c.complain(err)
	}
	return copied
}

func (c *logCopy) complain(err error) {
	if err != nil && !c.failed {
		c.failed = true
		fmt.Fprintln(os.Stderr, "dibs: its --output may lack some of this log:", err)
	}
}

// finish gives up on a disk that hangs, which must not keep the card.
func (c *logCopy) finish() {
	close(c.stop)
	select {
	case <-c.done:
	case <-time.After(time.Minute):
	}
}
