package agent

import (
	"fmt"
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// schemaOf spells out the words that each state can be.
func schemaOf[T any]() (*jsonschema.Schema, error) {
	words := map[reflect.Type]*jsonschema.Schema{}
	enumerate(words, lease.Alive, lease.Dead, lease.Undecidable)
	enumerate(words, lease.CardFree, lease.CardHeld, lease.CardUndecidable, lease.CardBusy, lease.CardFault, lease.CardDraining)
	enumerate(words, lease.JobStates()...)
	enumerate(words, protocol.Yours, protocol.Free, protocol.Taken, protocol.CannotDecide)
	enumerate(words, protocol.Stdout, protocol.Stderr)
	enumerate(words, granted, waiting, taken, undecidable)
	// A job has a verdict only while it runs. A holder's type rules null out.
	verdict := words[reflect.TypeFor[lease.Verdict]()]
	verdict.Enum = append(verdict.Enum, nil)
	return jsonschema.For[T](&jsonschema.ForOptions{TypeSchemas: words})
}

func enumerate[Word any](words map[reflect.Type]*jsonschema.Schema, values ...Word) {
	schema := &jsonschema.Schema{Type: "string"}
	for _, value := range values {
		schema.Enum = append(schema.Enum, fmt.Sprint(value))
	}
	words[reflect.TypeFor[Word]()] = schema
}
