package service

import (
	"context"
	"errors"
	"html"
	"os"
	"os/user"
	"strings"

	"golang.org/x/text/encoding/unicode"

	"github.com/dibs-gpu/dibs/deploy"
)

// taskName has the user's, because all accounts share one list of tasks.
func taskName(account *user.User) string {
	return "dibs-" + account.Username[strings.LastIndex(account.Username, `\`)+1:]
}

// Register has the coordinator start when this user logs on. It returns the task's name.
func Register(ctx context.Context) (string, error) {
	account, err1 := user.Current()
	program, err2 := os.Executable()
	if err := errors.Join(err1, err2); err != nil {
		return "", err
	}
	task := strings.NewReplacer("{user}", html.EscapeString(account.Username), "{program}", html.EscapeString(program)).Replace(deploy.Task)
	// schtasks reads any other encoding in the system's code page.
	task, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(task)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "dibs-*.xml")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(task)
	if err := errors.Join(err, file.Close()); err != nil {
		return "", err
	}
	return taskName(account), command(ctx, "schtasks", "/Create", "/F", "/TN", taskName(account), "/XML", file.Name())
}

// Start runs a registered task now.
func Start(ctx context.Context, task string) error {
	return command(ctx, "schtasks", "/Run", "/TN", task)
}

// Unregister deletes this user's task.
func Unregister(ctx context.Context) error {
	account, err := user.Current()
	if err != nil {
		return err
	}
	return command(ctx, "schtasks", "/Delete", "/F", "/TN", taskName(account))
}
