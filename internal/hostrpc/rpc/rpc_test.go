package rpc

import (
	"context"
	"io"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// fill leaves no part of a value zero, so that a field which is lost shows.
func fill(t *testing.T, random *rand.Rand, value reflect.Value, depth int) {
	part := func(kind reflect.Type) reflect.Value {
		made := reflect.New(kind).Elem()
		fill(t, random, made, depth+1)
		return made
	}
	switch {
	case depth > 8: // some types hold themselves
	case value.Type() == reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.Unix(random.Int64N(1<<33), random.Int64N(1e9)).UTC()))
	case value.Type() == reflect.TypeFor[netip.Addr]():
		value.Set(reflect.ValueOf(netip.AddrFrom4([4]byte{172, 18, 0, byte(random.Int())})))
	case value.CanInt():
		value.SetInt(random.Int64() | 1)
	case value.CanUint():
		value.SetUint(random.Uint64() | 1)
	case value.CanFloat():
		value.SetFloat(random.Float64())
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.Kind() == reflect.String:
		value.SetString("\xff\x00é" + string(rune('a'+random.IntN(26))))
	case value.Kind() == reflect.Pointer:
		value.Set(part(value.Type().Elem()).Addr())
	case value.Kind() == reflect.Slice:
		value.Set(reflect.Append(value, part(value.Type().Elem()), part(value.Type().Elem())))
	case value.Kind() == reflect.Array:
		for _, element := range value.Seq2() {
			fill(t, random, element, depth+1)
		}
	case value.Kind() == reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(part(value.Type().Key()), part(value.Type().Elem()))
	case value.Kind() == reflect.Struct:
		for field, member := range value.Fields() {
			require.True(t, field.IsExported(), "%s.%s would not cross", value.Type(), field.Name)
			fill(t, random, member, depth+1)
		}
	default:
		t.Fatalf("a %s would not cross", value.Type())
	}
}

func TestEveryArgumentAndResultCrossesUnchanged(t *testing.T) {
	carried := map[reflect.Type]bool{reflect.TypeFor[fault.Error](): true}
	for _, client := range []reflect.Type{reflect.TypeFor[HostClient](), reflect.TypeFor[RelayClient]()} {
		for method := range client.Methods() {
			for i := 1; i < method.Type.NumIn(); i++ {
				carried[method.Type.In(i)] = true
			}
			carried[method.Type.Out(0)] = true
		}
	}
	delete(carried, reflect.TypeFor[context.Context]())
	delete(carried, reflect.TypeFor[io.Reader]())
	delete(carried, reflect.TypeFor[error]())
	require.Contains(t, carried, reflect.TypeFor[hostrpc.BuildOrder]())

	for kind := range carried {
		for seed := range uint64(10) {
			sent, received := reflect.New(kind), reflect.New(kind)
			if seed > 0 {
				fill(t, rand.New(rand.NewPCG(seed, 0)), sent.Elem(), 0)
			}
			data, err := encode(sent.Elem().Interface())
			require.NoError(t, err, kind)
			require.NoError(t, decode(data, received.Interface()), kind)
			assert.Equal(t, sent.Interface(), received.Interface(), "%s with the seed %d", kind, seed)
		}
	}
}

func TestDamagedMessagesAreRefusedCheaply(t *testing.T) {
	for name, data := range map[string]string{
		"a list that claims 4 billion entries": "\x81\xa5Batch\xdd\xff\xff\xff\xff",
		"a text that claims 4 GiB":             "\x81\xa5Batch\x91\x81\xa4Text\xdb\xff\xff\xff\xff",
		"nothing":                              "",
	} {
		var args argsRelayAddBuildLog
		assert.Error(t, decode([]byte(data), &args), name)
		assert.Less(t, cap(args.Batch), 1<<16, name)
	}
}
