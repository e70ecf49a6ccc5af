package protocol

import "testing"

func TestWordsFindStatesWholeAndTextsInPart(t *testing.T) {
	work := Subject{User: "Ana", Lane: "busy", States: []string{"held", "undecidable"}, Texts: []string{"atlas/0", "the free tier", "ÉVAL"}}
	for search, want := range map[string]bool{
		"": true, " HELD  an ": true, "tier atlas/0": true, "éval": true, "busy": true,
		"free": false, "held bob": false, "failed": false, "hel": false,
	} {
		if got := ParseWords(search).Find(work); got != want {
			t.Errorf("%q finds it: %v", search, got)
		}
	}
}
