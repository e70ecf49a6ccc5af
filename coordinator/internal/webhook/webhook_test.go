package webhook_test

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/webhook"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

type post struct {
	body []byte
	at   time.Time
}

// send posts events to a path of a receiver, which has answer reply to each call.
func send(t *testing.T, path string, format config.WebhookFormat, answer func(http.ResponseWriter), texts ...string) <-chan post {
	posts := make(chan post, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts <- post{body, time.Now()}
		answer(w)
	}))
	t.Cleanup(server.Close)
	sender := webhook.New(config.Webhook{URL: server.URL + path, Format: format, Events: []string{string(protocol.Conflict)}}, slog.New(slog.DiscardHandler))
	for _, text := range texts {
		sender.Send(protocol.Event{Kind: protocol.Conflict, Text: text})
	}
	go sender.Run(t.Context())
	return posts
}

// strictly refuses a field that the service does not have.
func strictly[Message any](t *testing.T, body []byte) (message Message) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&message); err != nil {
		t.Fatalf("%v: %s", err, body)
	}
	return message
}

// Each of these takes a body as its service's manual says, and returns the text.

func slack(t *testing.T, body []byte) string { return strictly[protocol.Event](t, body).Text }

func discord(t *testing.T, body []byte) string {
	message := strictly[struct {
		Content  string
		Mentions struct{ Parse []string } `json:"allowed_mentions"`
	}](t, body)
	if parse := message.Mentions.Parse; utf8.RuneCountInString(message.Content) > 2000 || parse == nil || len(parse) > 0 {
		t.Errorf("it is too long, or may mention somebody: %s", body)
	}
	return message.Content
}

func googleChat(t *testing.T, body []byte) string {
	return strictly[struct{ Text string }](t, body).Text
}

func teams(t *testing.T, body []byte) string {
	type element struct {
		Type, Version, Text string
		Body, Inlines       []element
	}
	message := strictly[struct {
		Type        string
		Attachments []struct {
			ContentType string
			Content     element
		}
	}](t, body)
	card := message.Attachments[0]
	if message.Type != "message" || card.ContentType != "application/vnd.microsoft.card.adaptive" || card.Content.Type != "AdaptiveCard" {
		t.Errorf("it is no Adaptive Card: %s", body)
	}
	return card.Content.Body[0].Inlines[0].Text
}

func ntfy(t *testing.T, body []byte) string {
	if len(body) > 4096 || !utf8.Valid(body) {
		t.Errorf("its %d bytes would become an attachment", len(body))
	}
	return string(body)
}

func TestEachServiceGetsItsOwnShapeAndALaneStaysText(t *testing.T) {
	const text = "lane &lt;users/all&gt; @everyone *x* failed"
	const plain = "lane <users/all> @everyone *x* failed"
	for _, c := range []struct {
		path   string
		format config.WebhookFormat
		read   func(*testing.T, []byte) string
		want   string
	}{
		{"/services/T0/B0/secret", config.AnyWebhook, slack, text},
		{"/api/webhooks/123/secret", config.AnyWebhook, discord, `lane \<users/all\> \@everyone \*x\* failed`},
		{"/api/webhooks/123/secret/slack", config.AnyWebhook, slack, text},
		{"/v1/spaces/AAAA/messages?key=k&token=t", config.AnyWebhook, googleChat, "lane ‹users/all› @everyone *x* failed"},
		{"/workflows/1/triggers/manual/paths/invoke?sig=s", config.AnyWebhook, teams, plain},
		{"/relay", config.TeamsWebhook, teams, plain},
		{"/gpus", config.NtfyWebhook, ntfy, plain},
	} {
		t.Run(c.path, func(t *testing.T) {
			posts := send(t, c.path, c.format, func(http.ResponseWriter) {}, text, strings.Repeat("*", 5000), strings.Repeat("🔥", 5000))
			if got := c.read(t, (<-posts).body); got != c.want {
				t.Errorf("the text is %q, want %q", got, c.want)
			}
			c.read(t, (<-posts).body)
			c.read(t, (<-posts).body)
		})
	}
}

func TestNothingIsSentBeforeTheReceiverSaidToComeBack(t *testing.T) {
	for name, header := range map[string]func() string{
		"seconds":    func() string { return "2" },
		"a fraction": func() string { return "2.1" },
		"a date":     func() string { return time.Now().Add(3 * time.Second).UTC().Format(http.TimeFormat) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			posts := send(t, "/", config.JSONWebhook, func(w http.ResponseWriter) {
				w.Header().Set("Retry-After", header())
				w.WriteHeader(http.StatusTooManyRequests)
			}, "first", "second")
			first, again := <-posts, <-posts
			if pause := again.at.Sub(first.at); pause < 2*time.Second || !bytes.Equal(first.body, again.body) {
				t.Errorf("after %v came %s", pause, again.body)
			}
		})
	}
}
