package volume

import (
	"fmt"
	"strings"
)

// Healths lists every health, the best first.
var Healths = []Health{Healthy, Degraded, Down, HealthFenced, HealthFailed}

// States lists every state.
var States = []State{Attaching, Attached, Detaching, Dormant}

// Summary says in one line how the volumes are, and names a few of those that are not well.
func Summary(all []Status) string {
	const mostNames = 3
	if len(all) == 0 {
		return "no volumes"
	}
	names := map[string][]string{}
	for _, s := range all {
		word := string(s.Health)
		if s.State != Attached && (s.Health == Down || s.Health == Healthy) {
			word = string(s.State)
		}
		names[word] = append(names[word], s.Name)
	}
	var parts []string
	for _, word := range []string{string(HealthFailed), string(HealthFenced), string(Down), string(Degraded)} {
		if n := len(names[word]); n > mostNames {
			parts = append(parts, fmt.Sprintf("%d %s (%s, ...)", n, word, strings.Join(names[word][:mostNames], ", ")))
		} else if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s (%s)", n, word, strings.Join(names[word], ", ")))
		}
	}
	for _, word := range []string{string(Healthy), string(Attaching), string(Detaching), string(Dormant)} {
		if n := len(names[word]); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, word))
		}
	}
	if len(all) == 1 {
		return "1 volume: " + parts[0]
	}
	return fmt.Sprintf("%d volumes: %s", len(all), strings.Join(parts, ", "))
}
