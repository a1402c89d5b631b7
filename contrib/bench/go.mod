module github.com/lund-storage/lund/contrib/bench

go 1.26.8

require (
	github.com/dell/gobrick v1.16.0
	github.com/lund-storage/lund v0.0.0
	golang.org/x/sys v0.50.0
)

require (
	github.com/dell/goiscsi v1.14.0 // indirect
	github.com/dell/gonvme v1.13.0 // indirect
	github.com/godbus/dbus/v5 v5.2.4 // indirect
	github.com/golang/mock v1.6.0 // indirect
	github.com/sirupsen/logrus v1.9.3 // indirect
	golang.org/x/sync v0.19.0 // indirect
)

replace github.com/lund-storage/lund => ../..
