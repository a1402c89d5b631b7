package service

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/lund-storage/lund/dbus/api"
)

// section returns a part of the API's page, and the cells of its table.
func section(t *testing.T, title string) (text string, rows [][]string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/dbus.md")
	must(t, err)
	_, text, _ = strings.Cut(string(page), "\n## "+title+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "| `") {
			rows = append(rows, strings.Split(line, "|")[1:])
		}
	}
	return text, rows
}

func quoted(text string) (words []string) {
	for _, match := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(text, -1) {
		words = append(words, match[1])
	}
	return words
}

func agree(t *testing.T, what string, page, service []string) {
	t.Helper()
	slices.Sort(page)
	slices.Sort(service)
	page = slices.Compact(page)
	if len(page) == 0 || !slices.Equal(page, slices.Compact(service)) {
		t.Errorf("%s: the page has\n%q\nand the service\n%q", what, page, service)
	}
}

func (f *fixture) introspect(path, name string) introspect.Interface {
	node, err := introspect.Call(f.conn.Object(api.BusName, api.ManagerPath+dbus.ObjectPath(path)))
	must(f.t, err)
	return node.Interfaces[slices.IndexFunc(node.Interfaces, func(i introspect.Interface) bool { return i.Name == name })]
}

func TestThePageHasEachMethodAsItIsServed(t *testing.T) {
	var page, service []string
	_, rows := section(t, "Methods")
	for _, row := range rows {
		var results []string
		for result := range strings.SplitSeq(strings.Join(quoted(row[1]), ""), ", ") {
			kind, _, _ := strings.Cut(result, " ")
			results = append(results, kind)
		}
		page = append(page, quoted(row[0])[0]+strings.Join(results, ""))
	}
	for _, m := range start(t).introspect("", api.Manager).Methods {
		var in []string
		for _, a := range m.Args {
			if a.Direction == "in" {
				in = append(in, strings.TrimSuffix(a.Type+" "+a.Name, " options"))
			}
		}
		service = append(service, fmt.Sprintf("%s(%s)%s", m.Name, strings.Join(in, ", "), signature(api.Manager, m.Name, "out")))
	}
	agree(t, "methods", page, service)
}

func TestThePageHasEachPropertyAsItIsServed(t *testing.T) {
	f := start(t)
	var page, described, served []string
	_, rows := section(t, "Volume properties")
	for _, row := range rows {
		kinds := quoted(row[1])
		for i, name := range quoted(row[0]) {
			page = append(page, name+" "+kinds[min(i, len(kinds)-1)])
		}
	}
	for _, p := range f.introspect("/volume/db", api.Volume).Properties {
		described = append(described, p.Name+" "+p.Type)
	}
	var values dict
	must(t, f.callAt(api.VolumePath("db"), api.Properties+".GetAll", api.Volume).Store(&values))
	for name, value := range values {
		served = append(served, name+" "+value.Signature().String())
	}
	agree(t, "the XML's properties", page, described)
	agree(t, "the values", page, served)
}

func TestThePageHasEachOptionThatAMethodTakes(t *testing.T) {
	f := start(t)
	_, rows := section(t, "Options")
	for _, method := range slices.Sorted(maps.Keys(guarded)) {
		if method == "Repair" { // it has none
			continue
		}
		var page, service []string
		for _, row := range rows {
			if strings.Contains(row[3], "all with") || slices.Contains(strings.Split(strings.TrimSpace(row[3]), ", "), method) {
				page = append(page, quoted(row[0])...)
			}
		}
		_, known, _ := strings.Cut(f.callWith(method, opts{"?": true}).Err.Error(), "the options are ")
		for option := range strings.SplitSeq(known, ", ") {
			service = append(service, strings.TrimSuffix(option, "_file")) // the page gives the rule for these
		}
		agree(t, method, page, service)
	}
}

func TestThePageHasEachErrorAndAction(t *testing.T) {
	source, err := os.ReadFile("../../daemon/volume/errors.go")
	must(t, err)
	errors, _ := section(t, "Errors")
	for _, kind := range regexp.MustCompile(`Kind = "(\w+)"`).FindAllStringSubmatch(string(source), -1) {
		if !slices.Contains(quoted(errors), kind[1]) {
			t.Errorf("it lacks the error %s", kind[1])
		}
	}
	actions, _ := section(t, "Who may call")
	for _, m := range methods {
		if m.action != "" && !strings.Contains(actions, "."+m.action+"`") {
			t.Errorf("it lacks the action %s", m.action)
		}
	}
}
