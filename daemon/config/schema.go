package config

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/lund-storage/lund/daemon/volume/option"
)

// key is a known key.
type key struct {
	table string // empty above the first table
	name  string
	takes string // for the message about a value of another type
}

// schema is the keys of one file, and where their values go. The decoder is strict only about a
// struct, so the schema builds one that has a field for each key.
type schema struct {
	keys    []key
	fields  map[string][]field // by table
	finish  []func() error     // to run after decoding, for the values that arrive in parts
	refused error              // why a single value stopped the decoder
}

type field struct {
	name   string
	target reflect.Value // a pointer
}

func newSchema() *schema { return &schema{fields: map[string][]field{}} }

func (s *schema) add(k key, target reflect.Value) {
	s.keys = append(s.keys, k)
	s.fields[k.table] = append(s.fields[k.table], field{k.name, target})
}

func (s *schema) addScalar(table, name string, set func(text string) error) {
	given := false
	receive := scalar(func(text string) error {
		if given { // in another letter case, which the decoder takes for the same key
			s.refused = givenTwice(name)
		} else {
			s.refused = set(text)
		}
		given = true
		return s.refused
	})
	s.add(key{table, name, "a single value"}, reflect.ValueOf(&receive))
}

func givenTwice(name string) error { return fmt.Errorf("%q is given twice", name) }

// addOptions adds a key for each option that a kind of file takes.
func (s *schema) addOptions(table string, file option.Call, r *option.Request) {
	for _, o := range option.For(file) {
		set := func(v value) error {
			err := r.Set(o, v)
			_, refused := errors.AsType[option.RefusedError](err)
			if refused || (err != nil && o.Form == option.Paths) {
				return fmt.Errorf("%s: %w", o.Name, err)
			}
			return err
		}
		switch o.Form {
		case option.List:
			s.addList(table, o.Name, set)
		case option.Labels:
			var v value
			s.add(key{table, o.Name, "a table of single values"}, reflect.ValueOf(&v.labels))
			s.finish = append(s.finish, func() error { return setIf(v.labels != nil, set, v) })
		case option.Paths:
			var v value
			s.add(key{table, o.Name, "an array of tables"}, reflect.ValueOf(&v.paths))
			s.finish = append(s.finish, func() error { return setIf(v.paths != nil, set, v) })
			s.keys = append(s.keys, key{o.Name, "portal", "text"}, key{o.Name, "target", "text"}, key{o.Name, "lun", "a number"})
		default:
			s.addScalar(table, o.Name, func(text string) error {
				// A template writes empty text for a setting that it has no value for.
				return setIf(text != "" || o.Form != option.String, set, plain(text))
			})
		}
	}
}

func setIf(given bool, set func(value) error, v value) error {
	if !given {
		return nil
	}
	return set(v)
}

// addList has a second field for the key in any other letter case, since one array would silently
// replace another. The decoder prefers the exact name, and otherwise takes the first field.
func (s *schema) addList(table, name string, set func(value) error) {
	var exact, otherCase list
	s.fields[table] = append(s.fields[table], field{strings.ToUpper(name), reflect.ValueOf(&otherCase)})
	s.add(key{table, name, "text, or an array of texts"}, reflect.ValueOf(&exact))
	s.finish = append(s.finish, func() error {
		if exact != nil && otherCase != nil {
			return givenTwice(name)
		}
		items := exact
		if items == nil {
			items = otherCase
		}
		return setIf(items != nil, set, value{Plain: option.Plain(strings.Join(items, ",")), items: items})
	})
}

// structOf returns a pointer to a struct whose fields point to the targets of a table's keys.
func (s *schema) structOf(table string) reflect.Value {
	var types []reflect.StructField
	for i, f := range s.fields[table] {
		tag := reflect.StructTag(fmt.Sprintf("toml:%q", f.name))
		types = append(types, reflect.StructField{Name: fmt.Sprint("Key", i), Type: f.target.Type(), Tag: tag})
	}
	result := reflect.New(reflect.StructOf(types))
	for i, f := range s.fields[table] {
		result.Elem().Field(i).Set(f.target)
	}
	return result
}
