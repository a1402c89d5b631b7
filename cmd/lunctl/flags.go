package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
)

// optionFlags gives a command a flag for each option of its calls, and returns the request that they fill.
func optionFlags(cmd *cobra.Command, calls option.Call) *option.Request {
	r := option.NewRequest(volume.Defaults{})
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, o := range option.For(calls) {
		name := o.FlagName()
		if name == "" {
			continue
		}
		help := cmp.Or(o.Flag.HelpIn[calls&^(option.Address|option.Connection)], o.Flag.Help)
		flag := flags.VarPF(optionFlag(o, r), name, o.Flag.Short, help)
		if o.Form == option.Boolean {
			flag.NoOptDefVal = "true"
		}
		if o.Calls&calls&option.Address != 0 {
			cobra.CheckErr(cmd.MarkFlagRequired(name))
		}
	}
	return r
}

func optionFlag(o *option.Option, r *option.Request) flagValue {
	switch o.Form {
	case option.Boolean:
		return flagValue{"bool", func(text string) error { return setOption(r, o, option.Plain(text)) }}
	case option.List, option.Labels, option.Paths:
		var texts []string
		return flagValue{o.Flag.Argument, func(text string) error {
			texts = append(texts, text)
			return setOption(r, o, repeated{option.Plain(strings.Join(texts, ",")), texts, o.Flag.Commas})
		}}
	}
	return single(o.Flag.Argument, func(text string) (err error) {
		// Empty text is usually an unset shell variable: --wwid "" must not quietly accept any disk.
		if text == "" && !o.Flag.MayBeEmpty {
			return errors.New("it is empty")
		}
		if o.Name == "directory" {
			text, err = absolute(text)
			if err != nil {
				return err
			}
		}
		return setOption(r, o, option.Plain(text))
	})
}

// setOption makes a failure of a value that lund would refuse. Its other errors are wrong usage.
func setOption(r *option.Request, o *option.Option, v option.Value) error {
	err := r.Set(o, v)
	_, refused := errors.AsType[option.RefusedError](err)
	if refused {
		return failure(client.InvalidArgs, "--%s: %v", o.FlagName(), err)
	}
	return err
}

// flagValue makes a flag of a function.
type flagValue struct {
	kind string
	set  func(string) error
}

func (v flagValue) Set(text string) error { return v.set(text) }
func (v flagValue) Type() string          { return v.kind }

// String returns the zero value, so that the help shows no default: lund's configuration decides those.
func (v flagValue) String() string {
	if v.kind == "bool" {
		return strconv.FormatBool(false)
	}
	return ""
}

// single is a flag that has one value, so that a second would silently replace the first.
func single(kind string, set func(string) error) flagValue {
	var first *string
	return flagValue{kind, func(text string) error {
		if first != nil && *first != text {
			return fmt.Errorf("it takes one value, and %q was given already", *first)
		}
		first = &text
		return set(text)
	}}
}

// repeated is the option.Value of a flag that may be given several times.
type repeated struct {
	option.Plain // all the texts, with commas between them
	texts        []string
	commas       bool
}

func (r repeated) List() ([]string, error) {
	if !r.commas {
		return r.texts, nil
	}
	items, err := r.Plain.List()
	return append([]string{}, items...), err // nil would not be sent
}

// Labels takes "" as no label, which lets update clear them.
func (r repeated) Labels() (map[string]string, error) {
	labels := map[string]string{}
	for _, text := range r.texts {
		key, value, ok := strings.Cut(text, "=")
		earlier, seen := labels[key]
		switch {
		case ok && seen && earlier != value:
			return nil, fmt.Errorf("%q was given the value %q already", key, earlier)
		case ok:
			labels[key] = value
		case text != "":
			return nil, errors.New("expected KEY=VALUE")
		}
	}
	return labels, nil
}

// Paths takes "" as no path, which lets update clear them.
func (r repeated) Paths() ([]option.PathText, error) {
	var paths []option.PathText
	for _, text := range r.texts {
		if text == "" {
			continue
		}
		path, err := parseExtraPath(text)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

func parseExtraPath(text string) (option.PathText, error) {
	values := map[string]string{}
	last := ""
	for part := range strings.SplitSeq(text, ",") {
		key, value, ok := strings.Cut(part, "=")
		known := key == "portal" || key == "target" || key == "lun"
		switch {
		case !ok && last == "portal": // a portal group tag
			values[last] += "," + part
		case !known || value == "" || values[key] != "":
			return option.PathText{}, fmt.Errorf("expected portal=P[,target=T][,lun=N], but found %q", part)
		default:
			values[key] = value
			last = key
		}
	}
	path := option.PathText{Portal: values["portal"], Target: values["target"]}
	if path.Portal == "" {
		return path, errors.New("it names no portal")
	}
	if values["lun"] == "" {
		return path, nil
	}
	lun, err := option.Plain(values["lun"]).Number()
	path.LUN = &lun
	return path, err
}
