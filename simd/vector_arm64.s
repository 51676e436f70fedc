//go:build !purego

#include "textflag.h"

// Instructions that the Go assembler lacks, on eight 16-bit lanes.
// USHL shifts Vn left by the signed counts in Vm.
#define USHL(m, n, d) WORD $(0x6E604400 | (m)<<16 | (n)<<5 | (d))
#define UMAXV(n, d) WORD $(0x6E70A800 | (n)<<5 | (d))

#define SHIFT4(by, first) \
	USHL(by, first, first); USHL(by, first+1, first+1); USHL(by, first+2, first+2); USHL(by, first+3, first+3)

#define STORE_HALF_FIELD \
	VAND   V31.B16, V0.B16, V0.B16; \
	VAND   V31.B16, V1.B16, V1.B16; \
	VAND   V31.B16, V2.B16, V2.B16; \
	VAND   V31.B16, V3.B16, V3.B16; \
	VST1.P [V0.H8, V1.H8, V2.H8, V3.H8], 64(R5)

#define LOAD_FIRST_WORDS \
	VLD1.P 64(R6), [V0.H8, V1.H8, V2.H8, V3.H8]; \
	SHIFT4(30, 0)

#define JOIN_SECOND_WORDS \
	VLD1.P 64(R7), [V4.H8, V5.H8, V6.H8, V7.H8]; \
	SHIFT4(29, 4);                               \
	VORR   V4.B16, V0.B16, V0.B16;               \
	VORR   V5.B16, V1.B16, V1.B16;               \
	VORR   V6.B16, V2.B16, V2.B16;               \
	VORR   V7.B16, V3.B16, V3.B16

// func unpackVector(dst *[Group]uint16, src *byte, width int)
TEXT ·unpackVector(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1   // the current words
	MOVD width+16(FP), R2
	MOVD $1, R3
	LSL  R2, R3
	SUB  $1, R3
	VDUP R3, V31.H8      // the field mask
	MOVD ZR, R3          // bits used of the current words
	MOVD ZR, R4          // byte position of the field's values
	MOVD $128, R9

field:
	ADD  R4, R0, R5
	MOVD R1, R6
	NEG  R3, R8
	VDUP R8, V30.H8
	ADD  R2, R3
	CMP  $16, R3
	BHI  split
	LOAD_FIRST_WORDS; STORE_HALF_FIELD
	LOAD_FIRST_WORDS; STORE_HALF_FIELD
	BEQ  nextWords
	B    nextField

split:
	ADD  $16, R8
	VDUP R8, V29.H8
	ADD  $128, R1, R7
	LOAD_FIRST_WORDS; JOIN_SECOND_WORDS; STORE_HALF_FIELD
	LOAD_FIRST_WORDS; JOIN_SECOND_WORDS; STORE_HALF_FIELD

nextWords:
	SUB $16, R3
	ADD $128, R1

nextField:
	ADD  $256, R4
	CMP  $2048, R4
	CSEL EQ, R9, R4, R4 // fields 8 to 15 lie between the first eight
	BLS  field
	RET

// The words being filled are in V16 to V23, and a field's values in V0 to V7.
#define EACH_WORDS(step) \
	step(0, 16, V16); step(1, 17, V17); step(2, 18, V18); step(3, 19, V19); \
	step(4, 20, V20); step(5, 21, V21); step(6, 22, V22); step(7, 23, V23)

#define CLEAR_WORDS(values, number, words) VMOVI $0, words.B16
#define ADD_FIELD(values, number, words) USHL(30, values, 24); VORR V24.B16, words.B16, words.B16
#define KEEP_REST(values, number, words) USHL(29, values, number)

// func packVector(dst *byte, src *[Group]uint16, width int)
TEXT ·packVector(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD width+16(FP), R2
	MOVD ZR, R3           // bits used of the current words
	MOVD ZR, R4           // byte position of the field's values
	MOVD $128, R9
	EACH_WORDS(CLEAR_WORDS)

field:
	ADD    R4, R1, R5
	VLD1.P 64(R5), [V0.H8, V1.H8, V2.H8, V3.H8]
	VLD1   (R5), [V4.H8, V5.H8, V6.H8, V7.H8]
	VDUP   R3, V30.H8
	EACH_WORDS(ADD_FIELD)
	SUB    $16, R3, R8
	ADD    R2, R3
	CMP    $16, R3
	BLO    nextField
	VST1.P [V16.H8, V17.H8, V18.H8, V19.H8], 64(R0)
	VST1.P [V20.H8, V21.H8, V22.H8, V23.H8], 64(R0)
	VDUP   R8, V29.H8
	EACH_WORDS(KEEP_REST)
	SUB    $16, R3

nextField:
	ADD  $256, R4
	CMP  $2048, R4
	CSEL EQ, R9, R4, R4
	BLS  field
	RET

// Blends 32 lanes at R2 with the bit of their levels that mask selects.
#define BLEND(mask, a, b, c, d) \
	VLD1   (R2), [V0.H8, V1.H8, V2.H8, V3.H8]; \
	VCMTST mask.H8, a.H8, V4.H8;               \
	VCMTST mask.H8, b.H8, V5.H8;               \
	VCMTST mask.H8, c.H8, V6.H8;               \
	VCMTST mask.H8, d.H8, V7.H8;               \
	VORR   V4.B16, V0.B16, V0.B16;             \
	VORR   V5.B16, V1.B16, V1.B16;             \
	VORR   V6.B16, V2.B16, V2.B16;             \
	VORR   V7.B16, V3.B16, V3.B16;             \
	VST1.P [V0.H8, V1.H8, V2.H8, V3.H8], 64(R2)

#define COUNT_LEVELS(levels) \
	VCNT levels.B16, V1.B16; \
	VADD V1.B16, V0.B16, V0.B16

// func blendNullsVector(labels *[Group]uint16, levels *[Group / 8]byte) int
TEXT ·blendNullsVector(SB), NOSPLIT, $0-24
	MOVD   labels+0(FP), R2
	MOVD   levels+8(FP), R1
	VLD1.P 64(R1), [V16.H8, V17.H8, V18.H8, V19.H8]
	VLD1   (R1), [V20.H8, V21.H8, V22.H8, V23.H8]
	MOVD   $1, R3
	VDUP   R3, V30.H8       // bit r
	VSHL   $8, V30.H8, V31.H8 // bit r+8
	MOVD   $8, R3

fields:
	BLEND(V30, V16, V17, V18, V19)
	BLEND(V30, V20, V21, V22, V23)
	BLEND(V31, V16, V17, V18, V19)
	BLEND(V31, V20, V21, V22, V23)
	VSHL $1, V30.H8, V30.H8
	VSHL $1, V31.H8, V31.H8
	SUBS $1, R3
	BNE  fields

	VCNT    V16.B16, V0.B16
	COUNT_LEVELS(V17); COUNT_LEVELS(V18); COUNT_LEVELS(V19); COUNT_LEVELS(V20)
	COUNT_LEVELS(V21); COUNT_LEVELS(V22); COUNT_LEVELS(V23)
	VUADDLV V0.B16, V0
	VMOV    V0.H[0], R0
	MOVD    R0, ret+16(FP)
	RET

// A match is -1, so subtracting it counts.
#define COUNT32 \
	VLD1.P 64(R0), [V0.H8, V1.H8, V2.H8, V3.H8]; \
	VCMEQ  V31.H8, V0.H8, V0.H8;                 \
	VCMEQ  V31.H8, V1.H8, V1.H8;                 \
	VCMEQ  V31.H8, V2.H8, V2.H8;                 \
	VCMEQ  V31.H8, V3.H8, V3.H8;                 \
	VSUB   V0.H8, V4.H8, V4.H8;                  \
	VSUB   V1.H8, V5.H8, V5.H8;                  \
	VSUB   V2.H8, V6.H8, V6.H8;                  \
	VSUB   V3.H8, V7.H8, V7.H8

// func countVector(labels *uint16, n int, label uint16) int
TEXT ·countVector(SB), NOSPLIT, $0-32
	MOVD  labels+0(FP), R0
	MOVD  n+8(FP), R1
	MOVHU label+16(FP), R2
	VDUP  R2, V31.H8
	VMOVI $0, V4.B16
	VMOVI $0, V5.B16
	VMOVI $0, V6.B16
	VMOVI $0, V7.B16

labels:
	COUNT32
	COUNT32
	SUBS $64, R1
	BNE  labels

	VADD    V5.H8, V4.H8, V4.H8
	VADD    V7.H8, V6.H8, V6.H8
	VADD    V6.H8, V4.H8, V4.H8
	VUADDLV V4.H8, V0
	VMOV    V0.S[0], R0
	MOVD    R0, ret+24(FP)
	RET

// func lookupVector(values *uint16, n int, planes *[32]byte) int
TEXT ·lookupVector(SB), NOSPLIT, $0-32
	MOVD  values+0(FP), R0
	MOVD  n+8(FP), R1
	MOVD  planes+16(FP), R2
	VLD1  (R2), [V30.B16, V31.B16]
	VMOVI $0, V7.B16

values:
	VLD1   (R0), [V0.H8, V1.H8]
	VUMAX  V0.H8, V7.H8, V7.H8
	VUMAX  V1.H8, V7.H8, V7.H8
	VUZP1  V1.B16, V0.B16, V0.B16
	VTBL   V0.B16, [V30.B16], V2.B16
	VTBL   V0.B16, [V31.B16], V3.B16
	VST2.P [V2.B16, V3.B16], 32(R0)
	SUBS   $16, R1
	BNE    values

	UMAXV(7, 0)
	VMOV V0.H[0], R0
	MOVD R0, ret+24(FP)
	RET

// FIND_RUN jumps to run if the 16 labels at R1 are one label and nulls. It
// leaves that label in R4, and all ones in the lanes of V2 and V3 that are null.
// V31 holds all ones. Null is the highest label, so the lower of two is seldom null.
#define FIND_RUN \
	VLD1  (R1), [V0.H8, V1.H8];   \
	MOVHU (R1), R4;               \
	MOVHU 30(R1), R5;             \
	CMP   R4, R5;                 \
	CSEL  LO, R5, R4, R4;         \
	VDUP  R4, V4.H8;              \
	VCMEQ V31.H8, V0.H8, V2.H8;   \
	VCMEQ V31.H8, V1.H8, V3.H8;   \
	VCMEQ V4.H8, V0.H8, V0.H8;    \
	VCMEQ V4.H8, V1.H8, V1.H8;    \
	VORR  V2.B16, V0.B16, V0.B16; \
	VORR  V3.B16, V1.B16, V1.B16; \
	VAND  V1.B16, V0.B16, V0.B16; \
	VUZP1 V0.B16, V0.B16, V0.B16; \
	VMOV  V0.D[0], R5;            \
	CMN   $1, R5;                 \
	BEQ   run

// V30 holds zero.
#define ADD_SHIFTED(by, sums) \
	VEXT $(16-by), sums.B16, V30.B16, V4.B16; \
	VADD V4.H8, sums.H8, sums.H8

#define PREFIX_SUMS(sums) ADD_SHIFTED(2, sums); ADD_SHIFTED(4, sums); ADD_SHIFTED(8, sums)

// RANK_RUN leaves the number of live rows in R5. Each live lane of V0 and V1
// gets the number of live rows before it.
#define RANK_RUN \
	VSUB V31.H8, V2.H8, V0.H8; \
	VSUB V31.H8, V3.H8, V1.H8; \
	PREFIX_SUMS(V0);           \
	PREFIX_SUMS(V1);           \
	VDUP V0.H[7], V4.H8;       \
	VADD V4.H8, V1.H8, V1.H8;  \
	VMOV V1.H[7], R5;          \
	VADD V31.H8, V0.H8, V0.H8; \
	VADD V31.H8, V1.H8, V1.H8

// Widens four ranks into V5 and their null masks into V6.
#define WIDEN(zip, ranks, nulls) \
	zip V30.H8, ranks.H8, V5.H8; \
	zip nulls.H8, nulls.H8, V6.H8

// The counter is in V29.
#define STORE_RUN32(zip, ranks, nulls) \
	WIDEN(zip, ranks, nulls);      \
	VADD   V29.S4, V5.S4, V5.S4;   \
	VORR   V6.B16, V5.B16, V5.B16; \
	VST1.P [V5.S4], 16(R0)

#define STORE_RUN64(zip, ranks, nulls) \
	WIDEN(zip, ranks, nulls);         \
	VUADDW  V5.S2, V29.D2, V16.D2;    \
	VUADDW2 V5.S4, V29.D2, V17.D2;    \
	VZIP1   V6.S4, V6.S4, V18.S4;     \
	VZIP2   V6.S4, V6.S4, V19.S4;     \
	VORR    V18.B16, V16.B16, V16.B16; \
	VORR    V19.B16, V17.B16, V17.B16; \
	VST1.P  [V16.D2, V17.D2], 32(R0)

#define STORE_RUN(store) store(VZIP1, V0, V2); store(VZIP2, V0, V2); store(VZIP1, V1, V3); store(VZIP2, V1, V3)

// A counter of all ones stays as it is.
#define TAKE64(i, out) \
	MOVHU (2*i)(R1), R4;   \
	MOVD  (R3)(R4<<3), out; \
	CMN   $1, out;         \
	CINC  NE, out, R5;     \
	MOVD  R5, (R3)(R4<<3)

#define TAKE32(i, out) \
	MOVHU (2*i)(R1), R4;   \
	MOVWU (R3)(R4<<2), out; \
	CMNW  $1, out;         \
	CINCW NE, out, R5;     \
	MOVW  R5, (R3)(R4<<2)

#define PAIR64(i) TAKE64(i, R6); TAKE64((i+1), R7); STP (R6, R7), (8*i)(R0)
#define PAIR32(i) TAKE32(i, R6); TAKE32((i+1), R7); STPW (R6, R7), (4*i)(R0)
#define EACH_PAIR(pair) pair(0); pair(2); pair(4); pair(6); pair(8); pair(10); pair(12); pair(14)

// func sweep64Vector(dst *uint64, labels *uint16, n int, next *uint64)
TEXT ·sweep64Vector(SB), NOSPLIT, $0-32
	MOVD  dst+0(FP), R0
	MOVD  labels+8(FP), R1
	MOVD  n+16(FP), R2
	MOVD  next+24(FP), R3
	VMOVI $0, V30.B16
	VMOVI $255, V31.B16

rows:
	FIND_RUN
	EACH_PAIR(PAIR64)
	ADD $128, R0

advance:
	PRFM 4096(R0), PSTL2KEEP
	PRFM 4160(R0), PSTL2KEEP
	ADD  $32, R1
	SUBS $16, R2
	BNE  rows
	RET

run:
	RANK_RUN
	MOVD (R3)(R4<<3), R6
	VDUP R6, V29.D2
	ADD  R5, R6
	MOVD R6, (R3)(R4<<3)
	STORE_RUN(STORE_RUN64)
	B    advance

// func sweep32Vector(dst *uint32, labels *uint16, n int, next *uint32)
TEXT ·sweep32Vector(SB), NOSPLIT, $0-32
	MOVD  dst+0(FP), R0
	MOVD  labels+8(FP), R1
	MOVD  n+16(FP), R2
	MOVD  next+24(FP), R3
	VMOVI $0, V30.B16
	VMOVI $255, V31.B16

rows:
	FIND_RUN
	EACH_PAIR(PAIR32)
	ADD $64, R0

advance:
	ADD  $32, R1
	SUBS $16, R2
	BNE  rows
	RET

run:
	RANK_RUN
	MOVWU (R3)(R4<<2), R6
	VDUP  R6, V29.S4
	ADD   R5, R6
	MOVW  R6, (R3)(R4<<2)
	STORE_RUN(STORE_RUN32)
	B     advance

// Stores V0 and the three vectors that follow in steps of V31, and leaves the fourth in V0.
#define STORE_STEPS(lanes) \
	VADD   V31.lanes, V0.lanes, V1.lanes;                     \
	VADD   V31.lanes, V1.lanes, V2.lanes;                     \
	VADD   V31.lanes, V2.lanes, V3.lanes;                     \
	VST1.P [V0.lanes, V1.lanes, V2.lanes, V3.lanes], 64(R11); \
	VADD   V31.lanes, V3.lanes, V0.lanes

// func sweepRuns64Vector(dst *uint64, last int, labels *uint16, lengths *byte, n int, next *uint64) (runs, rows int)
TEXT ·sweepRuns64Vector(SB), NOSPLIT, $0-64
	MOVD dst+0(FP), R0
	MOVD last+8(FP), R1
	MOVD labels+16(FP), R2
	MOVD lengths+24(FP), R3
	MOVD n+32(FP), R4
	MOVD next+40(FP), R5
	MOVD ZR, R6
	MOVD ZR, R7
	VMOVQ $0, $1, V30
	MOVD $2, R8
	VDUP R8, V31.D2

run:
	MOVHU (R2)(R6<<1), R8
	MOVBU (R3)(R6), R9
	MOVD  (R5)(R8<<3), R10
	VDUP  R10, V0.D2
	VADD  V30.D2, V0.D2, V0.D2
	ADD   R9, R10
	MOVD  R10, (R5)(R8<<3)
	ADD   R7<<3, R0, R11
	ADD   R9, R7

rows:
	STORE_STEPS(D2); STORE_STEPS(D2)
	SUBS $16, R9
	BHI  rows
	ADD  $1, R6
	CMP  R1, R7
	BHI  done
	CMP  R4, R6
	BLO  run

done:
	MOVD R6, runs+48(FP)
	MOVD R7, rows+56(FP)
	RET

// func sweepRuns32Vector(dst *uint32, last int, labels *uint16, lengths *byte, n int, next *uint32) (runs, rows int)
TEXT ·sweepRuns32Vector(SB), NOSPLIT, $0-64
	MOVD dst+0(FP), R0
	MOVD last+8(FP), R1
	MOVD labels+16(FP), R2
	MOVD lengths+24(FP), R3
	MOVD n+32(FP), R4
	MOVD next+40(FP), R5
	MOVD ZR, R6
	MOVD ZR, R7
	VMOVQ $0x100000000, $0x300000002, V30
	MOVD $4, R8
	VDUP R8, V31.S4

run:
	MOVHU (R2)(R6<<1), R8
	MOVBU (R3)(R6), R9
	MOVWU (R5)(R8<<2), R10
	VDUP  R10, V0.S4
	VADD  V30.S4, V0.S4, V0.S4
	ADD   R9, R10
	MOVW  R10, (R5)(R8<<2)
	ADD   R7<<2, R0, R11
	ADD   R9, R7

rows:
	STORE_STEPS(S4)
	SUBS $16, R9
	BHI  rows
	ADD  $1, R6
	CMP  R1, R7
	BHI  done
	CMP  R4, R6
	BLO  run

done:
	MOVD R6, runs+48(FP)
	MOVD R7, rows+56(FP)
	RET

#define ADD_INCREASE(before, after, sums) \
	VUMAX   before.S4, after.S4, V4.S4; \
	VEOR    after.B16, V4.B16, V4.B16;  \
	VORR    V4.B16, V7.B16, V7.B16;     \
	VSUB    before.S4, after.S4, V4.S4; \
	VUADDW  V4.S2, sums.D2, sums.D2;    \
	VUADDW2 V4.S4, sums.D2, sums.D2

// func increaseVector(before, after *uint32, n int) (sum, fallen uint64)
TEXT ·increaseVector(SB), NOSPLIT, $0-40
	MOVD  before+0(FP), R0
	MOVD  after+8(FP), R1
	MOVD  n+16(FP), R2
	VMOVI $0, V5.B16
	VMOVI $0, V6.B16
	VMOVI $0, V7.B16       // zero while no count has fallen

counts:
	VLD1.P 32(R0), [V0.S4, V1.S4]
	VLD1.P 32(R1), [V2.S4, V3.S4]
	ADD_INCREASE(V0, V2, V5)
	ADD_INCREASE(V1, V3, V6)
	SUBS   $8, R2
	BNE    counts

	VADD V6.D2, V5.D2, V5.D2
	VMOV V5.D[0], R0
	VMOV V5.D[1], R1
	ADD  R1, R0
	MOVD R0, sum+24(FP)
	VMOV V7.D[0], R0
	VMOV V7.D[1], R1
	ORR  R1, R0
	MOVD R0, fallen+32(FP)
	RET

// func locateVector(rows *uint32, addresses *uint64, n int, spans *Span, mask int, table *byte, entrySize int) int
TEXT ·locateVector(SB), NOSPLIT, $0-64
	MOVD rows+0(FP), R0
	MOVD addresses+8(FP), R1
	MOVD n+16(FP), R2
	MOVD spans+24(FP), R3
	MOVD mask+32(FP), R4
	MOVD table+40(FP), R5
	MOVD entrySize+48(FP), R11
	MOVD ZR, R6

address:
	MOVD (R1)(R6<<3), R7
	AND  R7>>32, R4, R8
	ADD  R8<<4, R3, R8
	LDP  (R8), (R9, R10) // Address, and Rows with First above it
	SUB  R9, R7
	CMP  R10.UXTW, R7
	BHS  done
	ADD  R10>>32, R7
	MOVW R7, (R0)(R6<<2)
	MADD R11, R5, R7, R7
	PRFM (R7), PLDL2KEEP
	ADD  $1, R6
	CMP  R2, R6
	BLO  address

done:
	MOVD R6, ret+56(FP)
	RET

// func gatherVector(dst *uint64, rows *uint32, n int, table *byte, last, entrySize int, shifts *uint64, pageBits uint, next *uint64) int
TEXT ·gatherVector(SB), NOSPLIT, $0-80
	MOVD dst+0(FP), R0
	MOVD rows+8(FP), R1
	MOVD n+16(FP), R2
	MOVD table+24(FP), R3
	MOVD last+32(FP), R4
	MOVD entrySize+40(FP), R5
	MOVD shifts+48(FP), R6
	MOVD pageBits+56(FP), R7
	MOVD next+64(FP), R8
	LSL  $3, R5, R9
	MOVD $1, R10
	LSL  R9, R10
	SUB  $1, R10             // an entry of all ones
	ADD  R2<<3, R0, R11
	MOVD ZR, R12

row:
	MOVWU (R1)(R12<<2), R13
	MUL   R5, R13
	CMP   R4, R13
	BHI   done
	MOVWU (R3)(R13), R13
	AND   R10, R13
	LSR   R7, R13, R14
	MOVD  (R6)(R14<<3), R14
	ADD   R14, R13
	MOVD  R13, (R0)(R12<<3)
	PRFM  (R8), PLDL2KEEP
	PRFM  (R11), PSTL2KEEP
	ADD   $8, R8
	ADD   $8, R11
	ADD   $1, R12
	CMP   R2, R12
	BLO   row

done:
	MOVD R12, ret+72(FP)
	RET
