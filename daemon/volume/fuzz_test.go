package volume

import (
	"path/filepath"
	"strings"
	"testing"
)

func FuzzPortalHasOneSpelling(f *testing.F) {
	for _, seed := range []string{" 192.0.2.1:860,1", "[fe80::1%eth0]:3260", "::ffff:1.2.3.4", "Array.Example.", "010.0.0.1", "[a]", "a:b:c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		portal, err := ParsePortal(text)
		if err != nil {
			return
		}
		if again, err := ParsePortal(portal.String()); err != nil || again != portal || !printable(portal.Host) || strings.ContainsAny(portal.Host, " /,") || portal.Host[0] == '-' {
			t.Errorf("%q is %#v, and then %#v: %v", text, portal, again, err)
		}
	})
}

func FuzzNamesStayApartAndInside(f *testing.F) {
	f.Add("a/b", "a%2Fb")
	f.Add("..", strings.Repeat("é", 126))
	f.Fuzz(func(t *testing.T, a, b string) {
		if CheckName(a) == nil {
			file := FileName(a)
			if !filepath.IsLocal(file) || strings.ContainsAny(file, "/ \x00") || strings.ContainsAny(file[:1], ".-") || len(file) > 200 || (a != b && file == FileName(b)) {
				t.Errorf("%q gives %q, and %q gives %q", a, file, b, FileName(b))
			}
		}
		if CheckISCSIName("name", a) == nil && (!filepath.IsLocal(a) || filepath.Base(a) != a || a[0] == '-' || strings.ContainsAny(a, " \t\r\n\x00")) {
			t.Errorf("%q passes as an iSCSI name", a)
		}
		if wwid, err := ParseWWID(a); err == nil {
			if again, err := ParseWWID(wwid); err != nil || again != wwid || strings.ContainsAny(wwid, " \"/\n") {
				t.Errorf("%q is the WWID %q, and then %q", a, wwid, again)
			}
		}
	})
}

func FuzzDurationsAreInRange(f *testing.F) {
	for _, seed := range []string{"30", "1min 30 s", "1e99", "-0", "NaN", "forever"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseRideOut(text); err == nil && r != Forever && (r < 0 || r > RideOut(maxDuration)) {
			t.Errorf("%q is %d", text, r)
		}
	})
}
