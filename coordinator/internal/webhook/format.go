package webhook

import (
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"regexp"
	"strings"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// formatOf goes by the shape of the URLs that each service gives out.
func formatOf(address string) config.WebhookFormat {
	u, err := url.Parse(address)
	if err != nil {
		return config.JSONWebhook
	}
	switch host := strings.ToLower(u.Hostname()); {
	case strings.HasSuffix(u.Path, "/slack"): // Discord takes Slack's body there
		return config.JSONWebhook
	case discordPath.MatchString(u.Path):
		return config.DiscordWebhook
	case strings.HasPrefix(u.Path, "/v1/spaces/"):
		return config.GoogleChatWebhook
	case strings.Contains(u.Path, "/triggers/manual/paths/invoke"), strings.HasPrefix(u.Path, "/webhookb2/"):
		return config.TeamsWebhook
	case strings.HasPrefix(host, "ntfy."):
		return config.NtfyWebhook
	default:
		return config.JSONWebhook
	}
}

var discordPath = regexp.MustCompile(`^/api/(v\d+/)?webhooks/\d+/`)

// encode returns the body for an event. A lane or a note in it must stay text, and never become a mention, a link or a style.
func encode(format config.WebhookFormat, event protocol.Event) (body []byte, contentType string, err error) {
	// Discord takes 2000 characters, and ntfy 4096 bytes. An escape doubles a character.
	text := fmt.Sprintf("%.950s", html.UnescapeString(event.Text))
	switch format {
	case config.NtfyWebhook:
		return []byte(text), "text/plain; charset=utf-8", nil
	case config.DiscordWebhook:
		body, err = json.Marshal(discordMessage{Content: markdown.ReplaceAllString(text, `\$0`), Mentions: mentions{Parse: []string{}}})
	case config.GoogleChatWebhook:
		body, err = json.Marshal(chatMessage{Text: chatLookalikes.Replace(text)})
	case config.TeamsWebhook:
		body, err = json.Marshal(teamsMessageOf(text))
	case config.JSONWebhook, config.AnyWebhook:
		body, err = json.Marshal(event)
	}
	return body, "application/json", err
}

var markdown = regexp.MustCompile("[\\\\*_~`|\\[\\]<>@#]")

type discordMessage struct {
	Content  string   `json:"content"`
	Mentions mentions `json:"allowed_mentions"`
}

type mentions struct {
	Parse []string `json:"parse"`
}

// chatMessage has no other field, because Google Chat refuses those that it does not know.
type chatMessage struct {
	Text string `json:"text"`
}

// Google Chat has no escapes, and <users/all> would call everybody.
var chatLookalikes = strings.NewReplacer("<", "‹", ">", "›")

type teamsMessage struct {
	Type        string            `json:"type"`
	Attachments []teamsAttachment `json:"attachments"`
}

type teamsAttachment struct {
	ContentType string      `json:"contentType"`
	Content     cardElement `json:"content"`
}

// cardElement is an Adaptive Card, or a part of one.
type cardElement struct {
	Type    string        `json:"type"`
	Version string        `json:"version,omitempty"`
	Body    []cardElement `json:"body,omitempty"`
	Inlines []cardElement `json:"inlines,omitempty"`
	Text    string        `json:"text,omitempty"`
}

// teamsMessageOf uses a TextRun, which unlike a TextBlock is not read as Markdown.
func teamsMessageOf(text string) teamsMessage {
	block := cardElement{Type: "RichTextBlock", Inlines: []cardElement{{Type: "TextRun", Text: text}}}
	card := cardElement{Type: "AdaptiveCard", Version: "1.2", Body: []cardElement{block}}
	return teamsMessage{Type: "message", Attachments: []teamsAttachment{{ContentType: "application/vnd.microsoft.card.adaptive", Content: card}}}
}
