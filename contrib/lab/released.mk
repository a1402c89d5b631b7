# Included by the top Makefile. It builds the released package, which the upgrade scenarios start from.

RELEASED_COMMIT := f0d2401266ed147ca25fd2df7061a36992921def
# dpkg sorts this before every version that packaging/version.sh prints.
RELEASED_VERSION := 0.0.0+0.gf0d2401
RELEASED_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lund/released/$(RELEASED_COMMIT).deb

.PHONY: package-released

# The scenarios read it from here.
package-released: $(RELEASED_CACHE)
	install -D -m 644 '$<' build/released/lund.deb

# The commit's own Makefile builds it, with none of this run's variables but the tools' directory.
$(RELEASED_CACHE):
	@git cat-file -e '$(RELEASED_COMMIT)^{commit}' 2>/dev/null || { \
		echo 'The upgrade scenarios need the commit $(RELEASED_COMMIT), which this checkout lacks.' >&2; \
		echo 'Use a clone with the whole history, or run "git fetch --unshallow".' >&2; \
		exit 1; \
	}
	rm -rf build/released && mkdir -p build/released '$(@D)'
	git archive --prefix source/ --output build/released/source.tar $(RELEASED_COMMIT)
	tar -C build/released -xf build/released/source.tar
	MAKEFLAGS= make -C build/released/source package-lund VERSION=$(RELEASED_VERSION) ARCH=amd64 BUILD=build DIST=dist \
		SOURCE_DATE_EPOCH=$$(git log -1 --format=%ct $(RELEASED_COMMIT)) $(if $(TOOLS),TOOLS='$(abspath $(TOOLS))')
	cp build/released/source/dist/lund_*.deb '$@'.$$$$ && mv '$@'.$$$$ '$@'
	rm -rf build/released
