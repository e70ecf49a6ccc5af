package migrate

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// The helper never ran on Windows, and its rules are about Unix owners, modes and inodes. No folder can be opened, so the rest is never called.
var errUnsupported = fmt.Errorf("a host store cannot be read on Windows: %w", errors.ErrUnsupported)

type folder struct {
	path string
	facts
	rules rules
}

type rawFile struct{ io.Reader }

func openFolder(string) (*folder, error) { return nil, errUnsupported }
func tryLock(*os.File) (bool, error)     { return false, errUnsupported }

func (rawFile) close()                                   {}
func (draft) facts() (facts, error)                      { return facts{}, errUnsupported }
func (*folder) close()                                   {}
func (*folder) stat(string) (facts, error)               { return facts{}, errUnsupported }
func (*folder) enter(string) (*folder, error)            { return nil, errUnsupported }
func (*folder) names(*[]byte) ([]string, error)          { return nil, errUnsupported }
func (*folder) openRaw(string) (rawFile, facts, error)   { return rawFile{}, facts{}, errUnsupported }
func (*folder) openFile(string) (*os.File, facts, error) { return nil, facts{}, errUnsupported }
func (*folder) draft(string, facts) (draft, error)       { return draft{}, errUnsupported }
func (*folder) make(string, facts) (*folder, error)      { return nil, errUnsupported }
func (*folder) rename(string, *folder, string) error     { return errUnsupported }
func (*folder) link(string, string) error                { return errUnsupported }
func (*folder) remove(string) error                      { return errUnsupported }
