package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// handler serves one route, for a request that has passed the version gate.
type handler func(ctx context.Context, who peer.Peer, body []byte, send func(protocol.Message)) error

const restartRemedy = "if dibs was upgraded, restart the coordinator (running jobs carry on):  dibs stop"

func stream[Request any](serve func(context.Context, peer.Peer, *Request, func(protocol.Message)) error) handler {
	return func(ctx context.Context, who peer.Peer, body []byte, send func(protocol.Message)) error {
		var request Request
		decoder := json.NewDecoder(bytes.NewReader(body))
		// To ignore a field would be to grant something other than what was asked for.
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&request)
		if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			field := mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:]
			return protocol.Errorf(protocol.InvalidRequest, "cannot read the request: its field %q does not take this %s", field, mistyped.Value)
		} else if err != nil {
			return protocol.Errorf(protocol.InvalidRequest, "cannot read the request: %s", strings.TrimPrefix(err.Error(), "json: ")).With(restartRemedy)
		}
		return serve(ctx, who, &request, send)
	}
}

func call[Request any, Reply protocol.Message](serve func(context.Context, peer.Peer, *Request) (Reply, error)) handler {
	return stream(func(ctx context.Context, who peer.Peer, request *Request, send func(protocol.Message)) error {
		reply, err := serve(ctx, who, request)
		if err == nil {
			send(reply)
		}
		return err
	})
}

// steady is call for a route that needs the store, and is safe to repeat.
func steady[Request any, Reply protocol.Message](box *state.Box, serve func(context.Context, peer.Peer, *Request) (Reply, error)) handler {
	return call(func(ctx context.Context, who peer.Peer, request *Request) (reply Reply, err error) {
		err = box.Steadily(ctx, func() error {
			reply, err = serve(ctx, who, request)
			return err
		})
		return reply, err
	})
}
