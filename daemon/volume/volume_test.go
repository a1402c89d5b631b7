package volume

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestEqualSpellingsAreOnePortal(t *testing.T) {
	for want, spellings := range map[string][]string{
		"192.0.2.1:3260":       {"192.0.2.1", " 192.0.2.1:3260 ", "192.0.2.1,1", "192.0.2.1:3260,-1", "::ffff:192.0.2.1", "192.0.2.1:03260"},
		"[2001:db8::1]:3260":   {"2001:db8::1", "[2001:DB8:0::1]", "[2001:db8::1]:3260,7"},
		"[fe80::1%eth0]:860":   {"[fe80::1%eth0]:860"},
		"array.example.org:1":  {"Array.Example.ORG.:1"},
		"[2001:db8::1:3]:3260": {"2001:db8::1:3"},
	} {
		portals, err := ParsePortals(spellings)
		if err != nil || len(portals) != 1 || portals[0].String() != want {
			t.Errorf("%q gave %v, %v; want %s", spellings, portals, err, want)
		}
	}
}

func TestBadPortals(t *testing.T) {
	for _, text := range []string{
		"", " ", ":3260", "192.0.2.1:", "192.0.2.1:0", "192.0.2.1:65536", "192.0.2.1:+1", "192.0.2.256", "192.0.2.010", "192.0.2", "0x7f",
		"0.0.0.0", "::", "224.0.0.1", "[2001:db8::1", "[2001:db8::1]3260", "192.0.2.1,192.0.2.2", "-o", "a b", "a/b", "a\nb", "fe80::1%../x",
	} {
		if portal, err := ParsePortal(text); KindOf(err) != InvalidArgs {
			t.Errorf("%q gave %v, %v", text, portal, err)
		}
	}
}

func TestPortalSurvivesItsRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`\[?[0-9a-fA-F.:]{1,12}(%e0)?\]?(:[0-9]{1,5})?`).Draw(t, "text")
		if portal, err := ParsePortal(text); err == nil {
			if again, err := ParsePortal(portal.String()); again != portal {
				t.Fatalf("%v became %v, %v", portal, again, err)
			}
		}
	})
}

func TestSpecCheckNamesTheCause(t *testing.T) {
	good := func() Spec {
		return Spec{Name: "pvc-1/a b", Target: "eui.02004567A425678D", Portals: []Portal{{"192.0.2.1", 3260}}}
	}
	if err := good().Check(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*Spec){
		"name is empty":        func(s *Spec) { s.Name = " " },
		"254 bytes":            func(s *Spec) { s.Name = strings.Repeat("a", 254) },
		"cannot be printed":    func(s *Spec) { s.Name = "a\x1b[2J" },
		"target name is empty": func(s *Spec) { s.Target = "" },
		"a slash":              func(s *Spec) { s.Target = "iqn/../x" },
		"must begin":           func(s *Spec) { s.Target = ".." },
		"224 bytes":            func(s *Spec) { s.Target = strings.Repeat("a", 224) },
		"one portal":           func(s *Spec) { s.Portals = nil },
		"out of range":         func(s *Spec) { s.LUN = MaxLUN + 1 },
		"33 paths":             func(s *Spec) { s.Interfaces = strings.Fields(strings.Repeat("e ", 33)) },
		"interfaces":           func(s *Spec) { s.Interfaces = []string{"../x"} },
		"initiator name":       func(s *Spec) { s.InitiatorName = "a\nb" },
		"control character":    func(s *Spec) { s.ExtraPaths = []ExtraPath{{Portal: s.Portals[0], Target: "a\x00"}} },
		"labels":               func(s *Spec) { s.Labels = map[string]string{"": "x"} },
		"line break":           func(s *Spec) { s.CHAP = CHAP{User: "u", Secret: "hidden\nnode.startup = automatic"} },
		"white space":          func(s *Spec) { s.CHAP = CHAP{User: "u", Secret: "hidden "} },
		"longer than 255":      func(s *Spec) { s.CHAP = CHAP{User: "u", Secret: Secret(strings.Repeat("hidden", 43))} },
		"UTF-8":                func(s *Spec) { s.CHAP = CHAP{User: "u", Secret: "hidden\xff"} },
		"given together":       func(s *Spec) { s.CHAP = CHAP{Secret: "hidden"} },
		"discovery_chap_user":  func(s *Spec) { s.DiscoveryCHAP = CHAP{UserIn: "u", SecretIn: "hidden"} },
	} {
		s := good()
		spoil(&s)
		err := s.Check()
		if KindOf(err) != InvalidArgs || !strings.Contains(err.Error(), want) || strings.ContainsAny(err.Error(), "\x1b\n") || strings.Contains(err.Error(), "hidden") {
			t.Errorf("want a safe error about %q, got %q", want, err)
		}
	}
}

func TestSecretIsNeverFormatted(t *testing.T) {
	s := Spec{CHAP: CHAP{Secret: "hidden"}}
	var log strings.Builder
	slog.New(slog.NewTextHandler(&log, nil)).Info("", "spec", s, "secret", s.CHAP.Secret)
	if text := fmt.Sprintf("%v %+v %#v %q %s", s, s, s, s.CHAP.Secret, log.String()); strings.Contains(text, "hidden") {
		t.Error(text)
	}
}

func TestFileNamesAreHarmlessAndDistinct(t *testing.T) {
	long := strings.Repeat("/", 252)
	for name, want := range map[string]string{"pvc-1.a_B": "pvc-1.a_B", "..": "%2E.", "-rf": "%2Drf", "a/b": "a%2Fb", "a%2Fb": "a%252Fb", "@[`{": "%40%5B%60%7B"} {
		if got := FileName(name); got != want {
			t.Errorf("%q became %q, want %q", name, got, want)
		}
	}
	if a, b := FileName(long+"a"), FileName(long+"b"); a == b || len(a) > 200 {
		t.Errorf("long names became %q and %q", a, b)
	}
}

func TestWWIDSpellings(t *testing.T) {
	const want = "36001405abcdef0123456789abcdef012"
	for _, text := range []string{want, " " + strings.ToUpper(want), "naa." + want[1:], "0x" + want[1:]} {
		if got, err := ParseWWID(text); got != want {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "a b", `a"`, "a\n}", "../a"} {
		if _, err := ParseWWID(text); KindOf(err) != InvalidArgs {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]RideOut{
		"30": RideOut(30 * time.Second), "1m30s": RideOut(90 * time.Second), "0.5": RideOut(time.Second / 2), "0": 0, "Forever": Forever,
	} {
		got, err := ParseRideOut(text)
		if again, _ := ParseRideOut(got.String()); err != nil || got != want || again != want {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1s", "soon", "NaN", "Inf", "1e30", "9999h"} {
		if _, err := ParseRideOut(text); KindOf(err) != InvalidArgs {
			t.Errorf("%q was accepted", text)
		}
	}
}
