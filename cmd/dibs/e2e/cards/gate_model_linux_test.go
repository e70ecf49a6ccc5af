//go:build ollama

package cards

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// width is that of every tensor.
const width = 64

// gguf builds a file of that format, version 3, whose tensors are all of float32.
type gguf struct {
	keys, tensors      uint64
	meta, index, block bytes.Buffer
}

// The types of its values.
const ggufUint32, ggufInt32, ggufFloat32, ggufString, ggufArray uint32 = 4, 5, 6, 8, 9

func encode(to *bytes.Buffer, values ...any) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			encode(to, uint64(len(text)), []byte(text))
		} else if err := binary.Write(to, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
}

func (g *gguf) set(key string, value ...any) {
	g.keys++
	encode(&g.meta, key)
	encode(&g.meta, value...)
}

func (g *gguf) add(name string, rows int, weight func(row int) float32) {
	g.tensors++
	shape := []uint64{width, uint64(rows)}
	if rows == 1 {
		shape = shape[:1]
	}
	const typeF32 uint32 = 0
	encode(&g.index, name+".weight", uint32(len(shape)), shape, typeF32, uint64(g.block.Len()))
	for i := range width * rows {
		encode(&g.block, weight(i/width))
	}
}

func (g *gguf) bytes() []byte {
	const alignment = 32
	var file bytes.Buffer
	encode(&file, []byte("GGUF"), uint32(3), g.tensors, g.keys, g.meta.Bytes(), g.index.Bytes())
	encode(&file, make([]byte, (alignment-file.Len()%alignment)%alignment), g.block.Bytes())
	return file.Bytes()
}

// tinyModel is a llama of one layer with random weights. It says words such as "w7", and never stops by itself.
func tinyModel() []byte {
	const words = 100
	const normal, unknown, control, oneByte int32 = 1, 2, 3, 6
	tokens, kinds := []any{"<unk>", "<s>", "</s>"}, []int32{unknown, control, control}
	for value := range 256 {
		tokens, kinds = append(tokens, fmt.Sprintf("<0x%02X>", value)), append(kinds, oneByte)
	}
	firstWord := len(tokens)
	for word := range words {
		tokens, kinds = append(tokens, fmt.Sprintf("▁w%d", word)), append(kinds, normal)
	}

	var g gguf
	g.set("general.architecture", ggufString, "llama")
	for key, value := range map[string]uint32{
		"context_length": 2048, "embedding_length": width, "block_count": 1, "feed_forward_length": width,
		"attention.head_count": 1, "attention.head_count_kv": 1,
	} {
		g.set("llama."+key, ggufUint32, value)
	}
	g.set("llama.attention.layer_norm_rms_epsilon", ggufFloat32, float32(1e-5))
	g.set("tokenizer.ggml.model", ggufString, "llama")
	count := uint64(len(tokens))
	g.set("tokenizer.ggml.tokens", append([]any{ggufArray, ggufString, count}, tokens...)...)
	g.set("tokenizer.ggml.scores", ggufArray, ggufFloat32, count, make([]float32, count))
	g.set("tokenizer.ggml.token_type", ggufArray, ggufInt32, count, kinds)

	source := rand.New(rand.NewPCG(1, 2))
	random := func(int) float32 { return float32(source.NormFloat64()) / 10 }
	g.add("token_embd", len(tokens), random)
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		g.add("blk.0."+name, width, random)
	}
	for _, name := range []string{"blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"} {
		g.add(name, 1, func(int) float32 { return 1 })
	}
	g.add("output", len(tokens), func(token int) float32 {
		if token < firstWord {
			return 0
		}
		return random(token)
	})
	return g.bytes()
}
