package config

import (
	"fmt"
	"time"
)

// Jobs has the settings for the jobs that a box runs.
type Jobs struct {
	// AcceptRemote lets the lab's other boxes send jobs here.
	AcceptRemote bool
	// LogLimit is how much of the end of each log is kept.
	LogLimit Size
	KeepLogs time.Duration
}

func (j *Jobs) settings() []setting {
	return []setting{
		{key: "jobs.accept_remote", fallback: "false", coordinator: true, parse: into(&j.AcceptRemote, parseSwitch)},
		{key: "jobs.log_limit", fallback: "100M", coordinator: true, parse: into(&j.LogLimit, parseLogLimit)},
		{key: "jobs.keep_logs", fallback: "30d", coordinator: true, parse: into(&j.KeepLogs, durationBetween(time.Second, LongestDuration))},
	}
}

func parseLogLimit(text string) (Size, error) {
	size, err := ParseSize(text)
	if err == nil && (size < 1<<10 || size > 1<<50) {
		err = fmt.Errorf("%q is not between 1K and 1024T", text)
	}
	return size, err
}
