package index

// A BITMAP has, for each distinct value, the set of the rows that have it.
var bitmapType = &Type{
	Name:             "BITMAP",
	details:          "BitmapIndexDetails",
	newestVersion:    1,
	holdsAddresses:   fromVersion(1),
	needsAddressFlag: fromVersion(1),
	Translated:       true,
	FindsValues:      true,
	anyOffsets:       true,
	valueColumns:     []string{"keys"},

	check:       bitmapSets.check,
	keyType:     bitmapSets.keyType,
	rewrite:     bitmapSets.rewrite,
	scan:        bitmapSets.scan,
	split:       bitmapSets.splitter(),
	leastMemory: bitmapSets.leastMemory,

	checkBuild:   bitmapSets.checkBuild,
	build:        bitmapSets.build,
	storedValues: bitmapSets.keyType,
}

var bitmapSets = setLayout{file: "bitmap_page_lookup.lance", keys: "keys", sets: "bitmaps", sized: true}
