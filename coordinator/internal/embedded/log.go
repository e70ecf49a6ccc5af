package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// core passes etcd's log to slog, and turns its panics and exits into a call of fatal.
type core struct {
	log    *slog.Logger
	fatal  func(error)
	fields []zapcore.Field
}

func newLogger(log *slog.Logger, fatal func(error)) *zap.Logger {
	return zap.New(&core{log: log.With("from", "etcd"), fatal: fatal})
}

// etcd warns of things that do not apply without listeners, so only its errors show by default.
func slogLevel(level zapcore.Level) slog.Level {
	if level >= zapcore.ErrorLevel {
		return slog.LevelError
	}
	return slog.LevelDebug
}

func (c *core) Enabled(level zapcore.Level) bool {
	return level >= zapcore.InfoLevel && c.log.Enabled(context.Background(), slogLevel(level))
}

func (c *core) With(fields []zapcore.Field) zapcore.Core {
	return &core{log: c.log, fatal: c.fatal, fields: slices.Concat(c.fields, fields)}
}

func (c *core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c *core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	values := zapcore.NewMapObjectEncoder()
	cause := errors.New(entry.Message)
	for _, field := range slices.Concat(c.fields, fields) {
		field.AddTo(values)
		if err, ok := field.Interface.(error); ok {
			cause = fmt.Errorf("%s: %w", entry.Message, err)
		}
	}
	level := slogLevel(entry.Level)
	// A new store is ready before etcd has flushed its first term. etcd tries again by itself.
	if strings.Contains(cause.Error(), "missing term information") {
		level = slog.LevelDebug
	}
	c.log.Log(context.Background(), level, entry.Message, "fields", values.Fields)
	if entry.Level >= zapcore.PanicLevel && entry.Message != notAMember {
		c.fatal(cause)
	}
	return nil
}

func (c *core) Sync() error { return nil }
