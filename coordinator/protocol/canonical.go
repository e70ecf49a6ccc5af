package protocol

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// canonical is JSON in its one spelling: keys in a fixed order, no spaces, and only the escapes that JSON demands.
// encoding/json cannot write it, because it always escapes U+2028 and U+2029.
type canonical string

func text(s string) canonical {
	var out strings.Builder
	for _, r := range s {
		switch short := strings.IndexRune("\"\\\b\t\n\f\r", r); {
		case short >= 0:
			out.WriteString(`\` + `"\btnfr`[short:short+1])
		case r < ' ':
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
	}
	return canonical(`"` + out.String() + `"`)
}

func scalar[Value int | int64 | uint64 | bool](value Value) canonical {
	return canonical(fmt.Sprint(value))
}

func texts(list []string) canonical {
	items := make([]string, len(list))
	for i, item := range list {
		items[i] = string(text(item))
	}
	return canonical("[" + strings.Join(items, ",") + "]")
}

type member struct {
	key   string
	value canonical
}

func object(members ...member) canonical {
	items := make([]string, len(members))
	for i, m := range members {
		items[i] = string(text(m.key) + ":" + m.value)
	}
	return canonical("{" + strings.Join(items, ",") + "}")
}

func (c canonical) digest() string {
	sum := sha256.Sum256([]byte(c))
	return hex.EncodeToString(sum[:])
}
