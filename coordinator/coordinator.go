// Package coordinator is the daemon that decides who has a box's cards.
//
// It signals a job only to cancel it, and a job never depends on it: it may stop or crash at
// any moment, and the next one finds the holds in the store and the journal.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/folders"
	"github.com/dibs-gpu/dibs/coordinator/internal/logind"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Options configure Serve.
type Options struct {
	// Config is as config.Load returns it.
	Config config.Config
	// Release is the version of dibs, as the probe reports it.
	Release string
	// Keeper is the path of the dibs program, which keeps the jobs. The default is dibs on the PATH.
	Keeper string
	// Service makes the box use the system service's folders from now on. It needs root, and means nothing on Windows.
	Service bool
	// Log defaults to the default logger.
	Log *slog.Logger
	// Ready, if it is set, is called once requests are being served.
	Ready func()
	// Fatal is called when etcd cannot go on, and must end the process. The default is to panic.
	Fatal func(cause error)
}

// errStopped is the cause of an orderly stop.
var errStopped = errors.New("the coordinator is stopping")

// Serve runs the box's coordinator until ctx ends or a client stops it.
// Its etcd reaches other voters as http.ProxyFromEnvironment says, so start a program that calls it in a lab with NO_PROXY=*.
func Serve(ctx context.Context, options Options) error {
	d, err := occupy(ctx, options)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { d.stop(errStopped) })()
	return d.serve()
}

func occupy(ctx context.Context, options Options) (*daemon, error) {
	options.Log = cmp.Or(options.Log, slog.Default())
	if options.Keeper == "" {
		options.Keeper, _ = exec.LookPath("dibs") // without one, each job fails and says so
	}
	if options.Fatal == nil {
		options.Fatal = func(cause error) { panic(cause) }
	}
	// This also has a directory service name the user before anything needs that under the lock.
	if user := peer.Named(holder.Self()); detached() {
		if err := logind.Leave(ctx, user); err != nil {
			options.Log.Warn("cannot leave the login or unit that started the coordinator", "error", err)
		}
	}
	if err := succeed(ctx, options); err != nil {
		return nil, explainDisk(err)
	}
	layout, err := folders.Locate(options.Config.Home)
	if err != nil {
		return nil, err
	}
	if err := checkTemplates(options.Config.Legacy); err != nil {
		return nil, err
	}
	tenancy, err := layout.Occupy(ctx)
	if errors.Is(err, folders.ErrOccupied) {
		return nil, protocol.Errorf(protocol.Failed, "%w", err).With("to end it (running jobs carry on):  dibs stop")
	}
	if err != nil {
		return nil, explainFolders(layout, err)
	}
	d := newDaemon(tenancy, options)
	d.attributes = ownAttributes()
	return d, nil
}

func (d *daemon) serve() error {
	api := serveAPI(d)
	if err := d.open(); err != nil {
		d.stop(err)
	} else {
		d.log.Info("serving", "box", d.name, "pid", os.Getpid(), "version", d.options.Release, "socket", d.folders.Run.Socket(), "data", d.folders.Data)
		if d.options.Ready != nil {
			d.options.Ready()
		}
		d.run()
	}

	cause := context.Cause(d.life)
	if errors.Is(cause, errStopped) {
		cause = nil
	} else {
		d.folders.RecordFailure(cause)
	}
	api.shutDown(time.Second)
	d.close()
	d.log.Info("stopped")
	d.folders.Close()
	api.hangUp()
	return cause
}
