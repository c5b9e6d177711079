"""The English words that name nothing in a picture. Any other word is left for a model to look for."""

from sofake.schema.vocabulary import word_set

ARTICLES = word_set("a an the this that these those its his her their my your our some any each every another one")
PREPOSITIONS = word_set(
    """about above across after against along alongside among amid around at atop before behind below beneath beside
    besides between beyond by close down during for from in inside into near nearby next off on onto out outside over
    past through throughout to toward towards under underneath up upon via with within"""
)
NEGATIONS = word_set("no not nothing never neither nor none without lacks lack lacking cannot")
COMPARISONS = word_set("like unlike than would could resembles resembling size if")
"""What follows one of these is imagined, as in "the size of a pitcher"."""
CONJUNCTIONS = word_set("so because but yet while whereas although though since therefore thus hence however")
QUANTITIES = word_set("two three four five six seven eight nine ten several many various different")
GRAMMAR = QUANTITIES | word_set(
    """of and or as it they them he she him we i you me itself there here where which who whom whose what whatever
    whoever when how why is are was were be been being am has have had having do does did done will shall should may
    might must also too very quite rather just only even still almost much more most less least few all both either
    other others else such same own well far now then again once ever already perhaps maybe together away somewhat
    someone somebody something anything everything somewhere elsewhere afterwards instead enough s t
    yes overall longer"""
)
PLACES = word_set(
    """left right top bottom upper lower lowest middle centre center central corner corners side sides half third mid
    midway halfway front back foreground background distance hand-side left-hand right-hand upper-left upper-right
    lower-left lower-right top-left top-right bottom-left bottom-right centre-left centre-right center-left
    center-right"""
)
ERASURES = word_set("removed removal erased erasure deleted wiped rubbed scrubbed")
"""One of these says that the edit took something out, where a shadow that is "missing" does not."""
REMOVALS = ERASURES | word_set("missing gone vanished disappeared absent formerly originally previously stood taken")
"""What one of these is said of is no longer in the picture."""
ACCUSATIONS = REMOVALS | word_set(
    """edit edits edited editing editor tampered tampering alter altered alteration alterations manipulated manipulation
    manipulations spliced splice splicing inpainted inpainting forgery forged fake faked photoshopped doctored retouched
    retouching modified modification paste pasted inserted insertion cloned clone copied copy duplicate duplicated
    duplicates replaced replacement redrawn repainted recoloured recolored added addition swapped changed moved
    relocated shifted shrunk enlarged resized composited composite superimposed blended invented generated ai-generated
    computer-generated machine-generated synthetic synthesized synthesised digitally artificial artificially software
    suspicious suspect belong belongs introduced"""
)
FORENSIC = word_set(
    """image images photo photos photograph picture pictures shot scene frame whole entire rest pair kind sort view
    stuff part parts portion region regions area areas patch spot section object objects thing things item element
    elements subject content show shows shown showing depict depicts depicting features featuring contains captures look
    looks looked looking appear appears appeared seem seems seemed see seen think believe notice note suggest suggests
    suggesting indicate indicates indicating found find finding judging give gives giveaway reveals betrays stands make
    makes made put sits lies placed keep keeps leave leaving match matches matching fit fits sure confident
    confidence percent likely unlikely probable trace traces evidence clue clues detector forensic real authentic
    genuine original unedited unaltered untouched unmodified natural unnatural realistic unrealistic ordinary normal
    typical plausible implausible impossible consistent inconsistent inconsistency inconsistencies coherent correct
    wrong odd strange visible obvious clear subtle later ai computer digital generator generation generative model tool
    camera pixel pixels artifact artifacts artefact artefacts noise noisy grain compression resolution texture textures
    detail details edge edges outline boundary boundaries border seam halo lighting lit shading shadow shadows
    highlights perspective scale proportions depth focus contrast tone tones colour colours color colors quality style
    surroundings surrounding surface appearance shape shapes shade shades hue hues tint zone bit piece place impression
    feel effect way result"""
)
ATTRIBUTES = word_set(
    """black white grey gray beige brown red orange yellow green blue purple pink reddish greenish bluish greyish
    grayish brownish yellowish dark darker light lighter bright brighter pale dim small smaller tiny little medium
    medium-sized large larger big bigger huge tall long short wide round flat plain smooth smoother sharp sharper soft
    softer crisp blurry blurred smeared smudged clean new old extra dull warm cool muted vivid tan cream golden silver
    teal turquoise navy olive violet narrow thin hazy foggy muddy murky streaky patchy blotchy fuzzy grainy mushy
    ghostly waxy glossy faint vague uneven uniform empty bare blank"""
)
"""They may describe a thing, and name none by themselves."""
BEFORE_NOUNS = (ARTICLES | PREPOSITIONS | PLACES | QUANTITIES) - {"to", "that"} | word_set(
    """, ( and or of is are was were has have had shows depicts features contains see no added
    inserted pasted original real fake"""
)
"""A lone unknown word that follows none of these is taken for a verb, as in "the shadow falls"."""
FLAWS = word_set(
    """smear smears smudge smudges blur blotch blotches blob blobs stain streak streaks ghost ghosting silhouette
    residue remnant remnants remains patchwork mush mess haze gap hole scar stripe strip stretch band pattern patterns
    repetition distortion eraser brush fill"""
)
"""What an edit leaves behind. A model that knows things cannot find these, and they are not held against a text."""
MARKS = word_set("smear smudge blur blotch blob streak stain haze residue patch pattern")
"""The words before one of these say how a flaw looks, as in "a fine woven pattern", and name no thing."""
VERBS = word_set(
    """turn turns lose loses become becomes fail fails cast casts fall falls end ends melt melts dissolve dissolves fade
    fades merge merges blend blends meet meets touch touches ignore ignores repeat repeats stop stops break breaks come
    comes go goes get gets take takes use used using try tries tried affect affects affecting cover covers"""
)
ACTIONS = word_set(
    """standing sitting lying laying kneeling leaning hanging resting sleeping walking running jumping climbing riding
    driving flying floating swimming dancing playing working reading eating drinking talking smiling laughing posing
    holding wearing carrying passing moving"""
)
"""Alone, as in "a man is standing", they name no thing. They are listed, since "railing" ends in -ing too."""
NOT_NAMES = frozenset().union(
    ARTICLES, PREPOSITIONS, NEGATIONS, COMPARISONS, GRAMMAR, PLACES, ACCUSATIONS, FORENSIC, FLAWS, VERBS
)
