//go:build unix

package keeper

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/keeper/early"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// spawn hands a keeper the lifeline, and tells it how many of its last arguments are the command.
func (k *Keeper) spawn(lock *os.File, argv []string) (offspring, error) {
	started, err := early.Take()
	if err != nil {
		return 0, err
	}
	err = unix.Sendmsg(started.Link, binary.BigEndian.AppendUint32(nil, uint32(len(argv))), unix.UnixRights(int(k.line.record.Fd()), int(lock.Fd())), nil, 0)
	k.link, k.line.lockFD = socketLink(started.Link), started.Slot
	return offspring(started.PID), err
}

func socketLink(fd int) link {
	_ = unix.SetNonblock(fd, true) // it works either way, and this way no thread is tied up
	socket := os.NewFile(uintptr(fd), "link")
	return link{in: socket, out: socket}
}

func isOpen(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && fd > 2
}

// inheritRun waits for what spawn sends, on the socket that is named at the front of args. The lock then takes that socket's number.
func inheritRun(args []string) (wrapper link, line lifeline, argv []string, err error) {
	if len(args) > 0 {
		line.lockFD, _ = strconv.Atoi(args[0])
	}
	if !isOpen(line.lockFD) {
		return wrapper, line, nil, errByHand
	}
	count, files, err := receiveFiles(line.lockFD)
	if err != nil {
		return wrapper, line, nil, err
	}
	if len(files) != 2 || count >= len(args) {
		return wrapper, line, nil, errors.New("the keeper was not given its lifeline")
	}
	record, lock := files[0], files[1]
	syscall.CloseOnExec(record)
	socket, err := unix.FcntlInt(uintptr(line.lockFD), unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		err = errors.Join(unix.Dup2(lock, line.lockFD), unix.Close(lock))
	}
	line.record = os.NewFile(uintptr(record), "lifeline")
	return socketLink(socket), line, args[len(args)-count:], err
}

// receiveFiles returns io.EOF if the wrapper has ended first.
func receiveFiles(socket int) (count int, files []int, err error) {
	data, control := make([]byte, 4), make([]byte, unix.CmsgSpace(2*4))
	n, controlSize, _, _, err := unix.Recvmsg(socket, data, control, 0)
	if err != nil || n == 0 {
		return 0, nil, cmp.Or(err, io.EOF)
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err == nil && len(messages) == 1 {
		files, err = unix.ParseUnixRights(&messages[0])
	}
	return int(binary.BigEndian.Uint32(data)), files, err
}

func inheritJob(args []string) (coordinator link, line lifeline, result *os.File, ok bool) {
	lockFD, err := early.Raise(holder.LockFD)
	if err != nil || !isOpen(holder.ResultFD) || len(args) > 0 {
		return coordinator, line, nil, false
	}
	for _, fd := range holder.Inherited() {
		if fd != lockFD {
			syscall.CloseOnExec(fd)
		}
	}
	_ = os.WriteFile("/proc/self/comm", []byte("dibs"), 0) // on Linux it was started as /proc/self/exe
	return socketLink(holder.LinkFD), lifeline{record: os.NewFile(holder.RecordFD, "lifeline"), lockFD: lockFD}, os.NewFile(holder.ResultFD, "result"), true
}

// letGo drops all that the keeper shares with its caller, so that no pipe or mount waits for it.
func (l lifeline) letGo() {
	for _, fd := range holder.Inherited() {
		if fd != l.lockFD {
			_ = unix.Close(fd)
		}
	}
	l.unlock()
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	for fd := range 3 {
		if err != nil || unix.Dup2(null, fd) != nil {
			_ = unix.Close(fd)
		}
	}
	_ = os.Chdir("/")
}

// forReading returns a log itself, which the coordinator has opened for that too.
func forReading(log *os.File) (*os.File, error) { return log, nil }
