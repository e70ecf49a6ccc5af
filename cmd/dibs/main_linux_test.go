package main

import (
	"flag"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dibs-gpu/dibs/lease/holder"
)

// TestMain puts this binary on the PATH as the real dibs, as a job for it to run, and as the parts of a migration.
func TestMain(m *testing.M) {
	// The tests spend most of their time waiting, so more of them than there are cores can run at once. -parallel still overrides this.
	_ = flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0))))
	testscript.Main(m, map[string]func(){"dibs": main, "job": jobMain, "old-helper": oldHelperMain, "migrate-and-die": migrateAndDie})
}

// politeSignal is what a job notes when it is asked to end.
const politeSignal = "terminated"

var notedSignals = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1}

func dropDescriptors() {
	for _, fd := range holder.Inherited() {
		syscall.CloseOnExec(fd)
	}
}
