package volume

import (
	"strings"
	"testing"
)

func TestSummaryPutsTroubleFirst(t *testing.T) {
	var all []Status
	for _, step := range []struct {
		names  string
		state  State
		health Health
		want   string
	}{
		{"", "", "", "no volumes"},
		{"a", Attached, Healthy, "1 volume: 1 healthy"},
		{"b", Dormant, Down, "2 volumes: 1 healthy, 1 dormant"},
		{"c d e f", Attached, Degraded, "6 volumes: 4 degraded (c, d, e, ...), 1 healthy, 1 dormant"},
		{"g", Attaching, HealthFailed, "7 volumes: 1 failed (g), 4 degraded (c, d, e, ...), 1 healthy, 1 dormant"},
	} {
		for name := range strings.FieldsSeq(step.names) {
			all = append(all, Status{Name: name, State: step.state, Health: step.health})
		}
		if got := Summary(all); got != step.want {
			t.Errorf("got %q, want %q", got, step.want)
		}
	}
}

func TestASecretFileAsEditorsSaveIt(t *testing.T) {
	for _, text := range []string{"a b", "a b\n", "\ufeffa b\r\n", "a b\n\n"} {
		if got, err := ReadSecret(strings.NewReader(text)); got != "a b" {
			t.Errorf("%q gives %q, %v", text, string(got), err)
		}
	}
	if _, err := ReadSecret(strings.NewReader("a" + strings.Repeat("\n", 600) + "b")); err == nil {
		t.Error("a part of a file passes for all of it")
	}
}
