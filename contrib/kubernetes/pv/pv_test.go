package pv

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

type texts = map[string]string

func source(changes texts) Source {
	attributes := texts{"targetPortal": "192.0.2.17", "iqn": "iqn.2026-01.org.example:db", "lun": "3"}
	maps.Copy(attributes, changes)
	return Source{Attributes: attributes}
}

func parse(t *testing.T, s Source) Volume {
	t.Helper()
	v, err := s.Parse()
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestAttributesOfCSIDriverISCSI(t *testing.T) {
	s := source(texts{
		"portals": `["192.0.2.33:3260"]`, "iscsiInterface": "default", "discovery": "true",
		"sessionCHAPAuth": "true", "discoveryCHAPAuth": "true", "csi.storage.k8s.io/pod.name": "db-0",
		"secret": `{"node.session.auth.username": "u", "node.session.auth.password": "inline", "node.session.auth.username_in": "",
			"node.sendtargets.auth.username": "d", "node.sendtargets.auth.password": "seek"}`,
	})
	v := parse(t, s)
	got := fmt.Sprintln(v.Portals, v.LUN, v.Interfaces, v.Discover, v.CHAP.User, string(v.CHAP.Secret), v.DiscoveryCHAP.User, string(v.DiscoveryCHAP.Secret))
	if want := "[192.0.2.17:3260 192.0.2.33:3260] 3 [] false u inline d seek\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
	s.Secret, s.Attributes["discoveryCHAPAuth"] = texts{"node.session.auth.password": "kept"}, "false"
	if v := parse(t, s); v.CHAP.Secret != "kept" || v.DiscoveryCHAP != nil {
		t.Errorf("got %q and %+v", string(v.CHAP.Secret), v.DiscoveryCHAP)
	}
	if v := parse(t, source(texts{"portals": "[]", "sessionCHAPAuth": "true"})); v.CHAP != nil || len(v.Portals) != 1 {
		t.Errorf("got %+v", v)
	}
}

func TestOnlyASingleWriterIsExclusive(t *testing.T) {
	for _, test := range []struct {
		changes texts
		sharing Sharing
		options []string
		want    string
	}{
		{nil, OneWriter, nil, "true false"},
		{texts{"exclusive": "false"}, OneWriter, nil, "false false"},
		{texts{"readOnly": "true"}, OneWriter, nil, "false true"},
		{nil, OneWriter, []string{"ro"}, "false true"},
		{nil, Readers, nil, "false true"},
		{nil, ManyWriters, nil, "false false"},
	} {
		s := source(test.changes)
		s.Sharing, s.MountOptions = test.sharing, test.options
		if v := parse(t, s); fmt.Sprint(v.Exclusive, v.ReadOnly) != test.want {
			t.Errorf("%+v: exclusive is %t and read-only %t", test, v.Exclusive, v.ReadOnly)
		}
	}
}

func TestBadAttributesAreNamed(t *testing.T) {
	for words, changes := range map[string]texts{
		"option secret is not":     {"secret": `{"node.session.auth.password": hunter2}`},
		"option readOnly":          {"readOnly": "perhaps"},
		`unknown option "portal"`:  {"portal": "192.0.2.33"},
		"readOnly, fsType":         {"readonly": "true"},
		"chapAuthSession is true":  {"chapAuthSession": "true"},
		"but the access mode is R": {"exclusive": "true"},
	} {
		s := source(changes)
		s.Sharing = ManyWriters
		if _, err := s.Parse(); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, words)
		}
	}
}

func TestNameIn(t *testing.T) {
	for path, want := range (texts{
		"/k/pods/1/volumes/kubernetes.io~csi/db/mount":                 "db",
		"/k/plugins/kubernetes.io/csi/volumeDevices/publish/raw/1":     "raw",
		"/k/plugins/kubernetes.io/csi/iscsi.lund.org/5e1f/globalmount": "",
	}) {
		if got := NameIn(path); got != want {
			t.Errorf("%s: got %q", path, got)
		}
	}
}

func TestThePassphraseComesFromTheSecretAlone(t *testing.T) {
	for name, c := range map[string]struct {
		attributes   texts
		passphrase   string
		sharing      Sharing
		writesHeader bool
		refusal      string
	}{
		"one writer":                  {nil, "words\n", OneWriter, true, ""},
		"no format":                   {texts{"format": "false"}, "words", OneWriter, false, ""},
		"readers":                     {nil, "words", Readers, false, ""},
		"many writers":                {nil, "words", ManyWriters, false, ""},
		"many writers who ask":        {texts{"format": "true"}, "words", ManyWriters, true, ""},
		"an empty one":                {nil, "", OneWriter, false, "it is empty"},
		"one among the attributes":    {texts{"passphrase": "words"}, "words", OneWriter, false, "belong in the volume's Secret"},
		"one in the attribute secret": {texts{"secret": `{"passphrase": "words"}`}, "words", OneWriter, false, "belongs in the volume's Secret"},
	} {
		s := source(c.attributes)
		s.Secret, s.Sharing = texts{"passphrase": c.passphrase}, c.sharing
		v, err := s.Parse()
		options := v.AttachOptions(v.ReadOnly)
		isRefused := err != nil && c.refusal != "" && strings.Contains(err.Error(), c.refusal)
		isAccepted := err == nil && c.refusal == "" && options.Passphrase.Text == "words" && options.Mount.Format == c.writesHeader
		if !isRefused && !isAccepted {
			t.Errorf("%s: got %v and %+v", name, err, options)
		}
	}
}
