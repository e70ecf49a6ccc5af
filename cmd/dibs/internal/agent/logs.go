package agent

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

type logQuery struct {
	jobQuery
	Stream  protocol.Stream `json:"stream,omitempty" jsonschema:"the default is stdout"`
	Offset  *int64          `json:"offset,omitempty" jsonschema:"the byte to start from, such as 0 or the last next_offset"`
	Limit   int             `json:"limit,omitempty" jsonschema:"the most bytes to return, up to 524288"`
	Attempt int             `json:"attempt,omitempty" jsonschema:"an earlier attempt, from 1"`
}

type logPart struct {
	Text       string `json:"text" jsonschema:"bytes that are not UTF-8 are replaced"`
	Offset     int64  `json:"offset"`
	NextOffset int64  `json:"next_offset"`
	Size       int64  `json:"size" jsonschema:"how much the job has written"`
	Finished   bool   `json:"finished" jsonschema:"it will write no more"`
}

func (s *session) logs(ctx context.Context, by call, q logQuery) (logPart, error) {
	limit := cmp.Or(q.Limit, 16<<10)
	back := limit
	if by.brief {
		// A progress bar shrinks a thousand times.
		limit, back = cmp.Or(q.Limit, 900), protocol.LargestLogChunk
	}
	if limit < utf8.UTFMax || limit > protocol.LargestLogChunk {
		return logPart{}, invalid("limit must be from %d to %d", utf8.UTFMax, protocol.LargestLogChunk)
	}
	query := protocol.LogQuery{JobQuery: protocol.JobQuery{Job: q.Job}, Stream: cmp.Or(q.Stream, protocol.Stdout), Offset: *cmp.Or(q.Offset, new(-int64(back))), Attempt: q.Attempt}
	chunk, err := s.Client.Log(ctx, query)
	log := string(chunk.Data)
	text := head(log, limit)
	from, to := 0, len(text)
	switch {
	case by.brief && q.Offset == nil:
		text, from = lastShown(log, limit)
		to = len(log)
	case by.brief:
		text, to = firstShown(log, limit)
	}
	return logPart{Text: valid(text), Offset: chunk.Offset + int64(from), NextOffset: chunk.Offset + int64(to), Size: chunk.Size, Finished: chunk.Finished}, err
}

func valid(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

// head does not cut through a character, where the next call would begin.
func head(text string, limit int) string {
	end := min(limit, len(text))
	for back := 0; back < utf8.UTFMax-1 && 0 < end && end < len(text) && !utf8.RuneStart(text[end]); back++ {
		end--
	}
	return text[:end]
}

// terminalCodes are those for colours, the cursor and the title, and the backspaces by which Keras redraws its bar.
var terminalCodes = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(\a|\x1b\\)|\x1b\(B|\x08+`)

// shown is a line without those, and with only the last thing that was written over it.
func shown(line string) string {
	body, ended := strings.CutSuffix(line, "\n")
	last := ""
	for _, drawn := range slices.Backward(strings.Split(body, "\r")) {
		if last = strings.TrimRight(terminalCodes.ReplaceAllString(drawn, ""), " "); last != "" {
			break
		}
	}
	if ended {
		last += "\n"
	}
	return valid(last)
}

// lastShown returns the last lines that fit, and where in the log they begin.
func lastShown(log string, limit int) (text string, from int) {
	var lines []string
	from = len(log)
	for _, raw := range slices.Backward(slices.Collect(strings.Lines(log))) {
		line := shown(raw)
		if len(line) > limit && len(strings.TrimSpace(strings.Join(lines, ""))) == 0 {
			return strings.ToValidUTF8(line[len(line)-limit:], ""), max(from-limit, from-len(raw))
		}
		if len(line) > limit {
			break
		}
		lines, limit, from = append(lines, line), limit-len(line), from-len(raw)
	}
	slices.Reverse(lines)
	return strings.Join(lines, ""), from
}

// firstShown returns the first lines that fit, and where in the log they end. Of a line that is too long by itself, it takes a part.
func firstShown(log string, limit int) (text string, to int) {
	var lines strings.Builder
	for raw := range strings.Lines(log) {
		line := shown(raw)
		if len(line) > limit && to == 0 {
			return shown(head(raw, limit)), len(head(raw, limit))
		}
		if lines.Len()+len(line) > limit {
			break
		}
		lines.WriteString(line)
		to += len(raw)
	}
	return lines.String(), to
}
