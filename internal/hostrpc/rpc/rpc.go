// Package rpc carries hostrpc's interfaces over gRPC, on a connection that its caller has secured.
//
// The interfaces are the schema: `make generate` writes a client and a service for each.
// Messages are MessagePack, so that both ends use the types of package model, with nothing to convert.
package rpc

import (
	"sync"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

//go:generate go run -trimpath -buildvcs=false ./generate

// Version rises with each release that changes an interface, or what its calls carry.
const Version = "3"

// window is how many bytes may be unread. With a fixed one, gRPC does not ping after each message to estimate it.
const window = 4 << 20

// none stands for no arguments, or no result.
type none struct{}

// format heeds no JSON tags, which leave out fields that a host needs.
var format = func() *codec.MsgpackHandle {
	handle := &codec.MsgpackHandle{WriteExt: true}
	handle.TypeInfos = codec.NewTypeInfos(nil)
	return handle
}()

// msgpack implements gRPC's encoding.CodecV2.
type msgpack struct{}

func (msgpack) Name() string { return "msgpack" }

func (msgpack) Marshal(value any) (mem.BufferSlice, error) {
	data, err := encode(value)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (msgpack) Unmarshal(data mem.BufferSlice, value any) error {
	return decode(data.Materialize(), value)
}

// Making an encoder or a decoder costs more than a small message does.
var (
	encoders = sync.Pool{New: func() any { return codec.NewEncoderBytes(new([]byte), format) }}
	decoders = sync.Pool{New: func() any { return codec.NewDecoderBytes(nil, format) }}
)

func encode(value any) (data []byte, _ error) {
	encoder := encoders.Get().(*codec.Encoder)
	defer encoders.Put(encoder)
	encoder.ResetBytes(&data)
	err := encoder.Encode(value)
	return data, err
}

func decode(data []byte, value any) error {
	decoder := decoders.Get().(*codec.Decoder)
	defer decoders.Put(decoder)
	decoder.ResetBytes(data)
	return decoder.Decode(value)
}

// toStatus attaches the whole error, so that its code and its other fields arrive.
func toStatus(failure *fault.Error) error {
	data, err := encode(failure)
	if err != nil {
		return err
	}
	detailed, err := status.New(codes.Unknown, failure.Code).WithDetails(wrapperspb.Bytes(data))
	if err != nil {
		return err
	}
	return detailed.Err()
}

// fromStatus returns nil for an error that is the connection's, and not the other end's answer.
func fromStatus(err error) *fault.Error {
	for _, detail := range status.Convert(err).Details() {
		var failure fault.Error
		if data, ok := detail.(*wrapperspb.BytesValue); ok && decode(data.GetValue(), &failure) == nil {
			return &failure
		}
	}
	return nil
}
