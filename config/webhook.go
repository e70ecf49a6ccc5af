package config

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Webhook says where a coordinator posts events, and which.
type Webhook struct {
	// URL may well hold a secret, so it is never logged.
	URL    string
	Events []string
	Format WebhookFormat
}

// WebhookFormat is the kind of body that the receiver takes.
type WebhookFormat string

// AnyWebhook goes by the URL. JSONWebhook is the whole event, which Slack and those that imitate it take too.
const (
	AnyWebhook        WebhookFormat = "auto"
	JSONWebhook       WebhookFormat = "json"
	DiscordWebhook    WebhookFormat = "discord"
	TeamsWebhook      WebhookFormat = "teams"
	GoogleChatWebhook WebhookFormat = "google-chat"
	NtfyWebhook       WebhookFormat = "ntfy"
)

func parseWebhookFormat(text string) (WebhookFormat, error) {
	switch format := WebhookFormat(strings.ToLower(text)); format {
	case AnyWebhook, JSONWebhook, DiscordWebhook, TeamsWebhook, GoogleChatWebhook, NtfyWebhook:
		return format, nil
	case "slack":
		return JSONWebhook, nil
	default:
		return "", fmt.Errorf("%q is none of auto, json, slack, discord, teams, google-chat and ntfy", text)
	}
}

const allEvents = "job_finished,conflict,card_undecidable,stranger,reminder"

func (w *Webhook) settings() []setting {
	return []setting{
		{key: "webhook.url", verbatim: true, coordinator: true, secret: true, parse: into(&w.URL, parseWebhookURL)},
		{key: "webhook.events", fallback: allEvents, list: true, coordinator: true, parse: into(&w.Events, parseEvents)},
		{key: "webhook.format", fallback: string(AnyWebhook), coordinator: true, parse: into(&w.Format, parseWebhookFormat)},
	}
}

func parseWebhookURL(text string) (string, error) {
	if u, err := url.Parse(text); text != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "") {
		return "", errors.New("it is not a URL that begins with http:// or https://")
	}
	return text, nil
}

func parseEvents(text string) ([]string, error) {
	events, _ := parseList(strings.ToLower(text))
	for _, event := range events {
		if !slices.Contains(strings.Split(allEvents, ","), event) {
			return nil, fmt.Errorf("%q is none of %s", event, allEvents)
		}
	}
	return events, nil
}
