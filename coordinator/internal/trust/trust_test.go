package trust

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")
	os.Exit(m.Run())
}

func TestTokenSurvivesWrappingButNoOtherChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		token := Token{Address: rapid.StringMatching(`[a-z0-9.]{1,60}:[0-9]{1,5}`).Draw(t, "address")}
		copy(token.Secret[:], rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "secret"))
		text := token.Text()
		// The last letter may have spare bits.
		at := rapid.IntRange(0, len(text)-2).Draw(t, "at")
		if read, err := ParseToken(" " + strings.ToUpper(text[:at]) + "\r\n  " + text[at:] + "\n"); err != nil || read != token {
			t.Fatalf("wrapped at %d, it reads as %+v, %v", at, read, err)
		}
		typo := rapid.StringMatching(`[a-z2-7]`).Filter(func(s string) bool { return s[0] != text[at] }).Draw(t, "typo")
		for _, damaged := range []string{text[:at], text[:at] + typo + text[at+1:]} {
			if _, err := ParseToken(damaged); err == nil {
				t.Fatalf("%s is accepted for %s", damaged, text)
			}
		}
	})
}

func TestCertificateIsRenewedEarlyAndAfterTheClockGoesBack(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	authority, err := NewAuthority(now)
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := authority.Issue(NewSeed(), "atlas", now, 90*day)
	if err != nil {
		t.Fatal(err)
	}
	for age, want := range map[time.Duration]bool{-day: true, 0: false, 29 * day: false, 31 * day: true, 400 * day: true} {
		if Due(certificate, now.Add(age)) != want {
			t.Errorf("at the age of %v, due is not %v", age, want)
		}
	}
}
