package rest

import (
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
)

type object = map[string]any

var pathParameter = regexp.MustCompile(`\{(\w+)(:\*)?\}`)

// OpenAPI describes the routes from their table and their types.
func OpenAPI() map[string]any {
	schemas := schemaSet{}
	paths := map[string]object{}
	for _, rt := range (dialect{}).routes() {
		method, path := rt.methodAndPath()
		path = pathParameter.ReplaceAllString(path, "{$1}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(method)] = schemas.operation(rt)
	}
	for _, t := range eventTypes {
		schemas.of(t)
	}
	// The server takes an absent field for its zero value, so nothing is required of a request.
	for name := range requestSchemas() {
		delete(schemas[name].(object), "required")
	}
	return object{
		"openapi":  "3.0.3",
		"info":     object{"title": "Hearth", "version": "1", "license": object{"name": "Apache-2.0"}},
		"security": []object{{"key": []string{}}},
		"paths":    paths,
		"components": object{
			"schemas":         schemas,
			"securitySchemes": object{"key": object{"type": "http", "scheme": "bearer"}},
		},
	}
}

// eventTypes are the data of Server-Sent Events, which no route's schema can name.
var eventTypes = []reflect.Type{
	reflect.TypeFor[apitype.Exit](), reflect.TypeFor[apitype.Event](), reflect.TypeFor[apitype.LogLine](),
}

func requestSchemas() schemaSet {
	schemas := schemaSet{}
	for _, rt := range (dialect{}).routes() {
		schemas.content(rt.handler.in)
	}
	return schemas
}

func parameters(rt route) []object {
	all := []object{}
	add := func(in, name string) {
		schema := object{"type": "string"}
		if name == "exclude" {
			schema = object{"type": "array", "items": schema}
		}
		all = append(all, object{"in": in, "name": name, "required": in == "path", "schema": schema})
	}
	for _, match := range pathParameter.FindAllStringSubmatch(rt.pattern, -1) {
		add("path", match[1])
	}
	for _, name := range rt.query {
		add("query", name)
	}
	for _, name := range rt.headers {
		add("header", name)
	}
	return all
}

type schemaSet object

func (s schemaSet) operation(rt route) object {
	success := object{"description": http.StatusText(rt.successStatus())}
	if content := s.content(rt.handler.out); content != nil {
		success["content"] = content
	}
	errorSchema := object{"type": "object", "properties": object{"error": s.of(reflect.TypeFor[apitype.Error]())}}
	failure := object{"description": "A refusal", "content": object{"application/json": object{"schema": errorSchema}}}
	operation := object{
		"operationId": rt.name,
		"summary":     rt.summary,
		"description": "Least role: " + rt.role.String() + ".",
		"parameters":  parameters(rt),
		"responses":   object{strconv.Itoa(rt.successStatus()): success, "default": failure},
	}
	if content := s.content(rt.handler.in); content != nil {
		operation["requestBody"] = object{"content": content}
	}
	return operation
}

func (s schemaSet) content(t reflect.Type) object {
	events := object{"schema": object{"type": "string"}}
	binary := object{"schema": object{"type": "string", "format": "binary"}}
	switch t {
	case reflect.TypeFor[none]():
		return nil
	case reflect.TypeFor[rawBytes]():
		return object{"application/octet-stream": binary}
	case reflect.TypeFor[picture]():
		return object{imagePNG: binary}
	case reflect.TypeFor[eventStream]():
		return object{textEvents: events}
	case reflect.TypeFor[commandStream]():
		return object{textEvents: events, apitype.BinaryEvents: binary}
	case reflect.TypeFor[apitype.CommandResult]():
		return object{"application/json": object{"schema": s.of(t)}, textEvents: events, apitype.BinaryEvents: binary}
	}
	return object{"application/json": object{"schema": s.of(t)}}
}

func (s schemaSet) of(t reflect.Type) object {
	switch t {
	case reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}
	case reflect.TypeFor[[]byte]():
		return object{"type": "string", "format": "byte"}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return annotate(s.of(t.Elem()), object{"nullable": true})
	case reflect.String:
		return object{"type": "string"}
	case reflect.Bool:
		return object{"type": "boolean"}
	case reflect.Float64:
		return object{"type": "number"}
	case reflect.Slice:
		return object{"type": "array", "items": s.of(t.Elem())}
	case reflect.Map:
		return object{"type": "object", "additionalProperties": s.of(t.Elem())}
	case reflect.Struct:
		s[t.Name()] = s.ofStruct(t)
		return object{"$ref": "#/components/schemas/" + t.Name()}
	}
	return object{"type": "integer"}
}

func (s schemaSet) ofStruct(t reflect.Type) object {
	properties := object{}
	var required []string
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		schema := s.of(field.Type)
		if doc := field.Tag.Get("doc"); doc != "" {
			schema = annotate(schema, object{"description": doc})
		}
		properties[name] = schema
		if !strings.Contains(options, "omit") {
			required = append(required, name)
		}
	}
	schema := object{"type": "object", "properties": properties}
	if required != nil {
		schema["required"] = required
	}
	return schema
}

// annotate wraps a reference first, since OpenAPI 3.0 ignores its siblings.
func annotate(schema, more object) object {
	if schema["$ref"] != nil {
		schema = object{"allOf": []object{schema}}
	}
	maps.Copy(schema, more)
	return schema
}
